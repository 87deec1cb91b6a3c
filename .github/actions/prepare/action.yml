name: prepare
description: Gives a container that has Go the one program with which the tests fetch all others.
runs:
  using: composite
  steps:
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      shell: bash

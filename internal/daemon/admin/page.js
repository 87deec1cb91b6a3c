"use strict";
const filter = document.getElementById("filter");
const services = document.querySelectorAll(".service");

filter.addEventListener("input", () => {
  // Rows that the server left out come back only from the server.
  if (filter.value === "" && filter.defaultValue !== "") filter.form.submit();
  const words = filter.value.toLowerCase().split(/\s+/);
  let shown = 0;
  for (const service of services) {
    service.hidden = !words.every((word) => service.dataset.search.includes(word));
    if (!service.hidden) shown++;
  }
  document.getElementById("nothing").hidden = shown > 0 || filter.dataset.whole !== "true";
});

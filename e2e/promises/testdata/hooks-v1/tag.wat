(module
  (memory (export "memory") 16)
  (data (i32.const 0) "{\"add_tags\":[\"ok\"]}")
  (func (export "registrar_v1_alloc") (param i32) (result i32) (i32.const 64))
  (func (export "registrar_v1_mutate") (param i32 i32) (result i64) (i64.const 19)))

load_from:
  - python_module:
      module_name: karhutla_dq.definitions
      location_name: karhutla-dq

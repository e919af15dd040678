# Read by `dagster dev` and `dg dev` in this folder, unless DAGSTER_HOME names an instance of your own.
telemetry:
  enabled: false
nux:
  enabled: false

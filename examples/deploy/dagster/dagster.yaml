telemetry: { enabled: false }

sensor_interval: 5s

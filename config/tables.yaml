# Each table is a Dagster asset. Its rules are in suites/<table>.json.
tables:
  warehouse.main.flights:
    description: Every flight scheduled to leave New York in February 2013. Delays are in minutes.
    file: data/flights.parquet
    # Slices that a checkpoint can validate by themselves.
    partition: { column: time_hour, by: day, start: 2013-02-01, end: 2013-02-28 }
    batches:
      jfk: origin = 'JFK'

  warehouse.main.weather:
    description: Hourly readings at the three New York airports, in °F, mph, inches and miles.
    file: data/weather.parquet

  warehouse.main.airlines:
    description: The name behind each carrier code.
    file: data/airlines.parquet

  warehouse.main.airports:
    description: US airports, by FAA code.
    file: data/airports.parquet

  warehouse.main.daily_departures:
    description: Scheduled and cancelled flights, and the mean delay, by airport and day.
    sql: |
      SELECT origin,
             make_date(year, month, day) AS day,
             count(*) AS scheduled,
             count(*) - count(dep_time) AS cancelled,
             round(100 * (1 - count(dep_time) / count(*)), 1) AS cancelled_percent,
             round(avg(dep_delay), 1) AS mean_delay
      FROM warehouse.main.flights
      GROUP BY ALL

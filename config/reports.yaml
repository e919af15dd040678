# A report runs only when every table behind it has a fresh, passing validation from someone else.
reports:
  carrier_punctuality:
    description: The share of each airline's flights that arrived less than 15 minutes late.
    roles: [reporter]
    sql: |
      SELECT airlines.name AS airline,
             count(*) AS flights,
             round(100 * count(*) FILTER (arr_delay < 15) / count(*), 1) AS on_time_percent,
             round(avg(arr_delay), 1) AS mean_delay
      FROM warehouse.main.flights
      JOIN warehouse.main.airlines USING (carrier)
      GROUP BY ALL
      ORDER BY flights DESC, airline
    asserts:
      - name: covers_every_day
        sql: SELECT count(DISTINCT day) = 28 FROM warehouse.main.flights

  # The wind of 1,048 mph on 12 February blocks this one.
  weather_delays:
    description: Each day's strongest wind and lowest visibility, beside its cancellations and delays.
    roles: [reporter]
    sql: |
      WITH conditions AS (
        SELECT origin,
               make_date(year, month, day) AS day,
               round(max(wind_speed)) AS top_wind_mph,
               min(visib) AS lowest_visibility
        FROM warehouse.main.weather
        GROUP BY ALL
      )
      SELECT day, origin, top_wind_mph, lowest_visibility, cancelled_percent, mean_delay
      FROM warehouse.main.daily_departures
      JOIN conditions USING (origin, day)
      ORDER BY day, origin

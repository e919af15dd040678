# karhutla-dq checkpoint run flights-daily
# To find the blizzard's two days of cancellations, add: --batch 2013-02-01..2013-02-28
description: Checks the flights each morning, then issues the punctuality report.
validations:
  - table: warehouse.main.flights
  - table: warehouse.main.airlines
schedule: { cron: "0 6 * * *", timezone: America/New_York }
reports: [carrier_punctuality]

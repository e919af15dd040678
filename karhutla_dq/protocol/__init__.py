"""What passes between the warehouse and its clients: actions, replies, Flight messages and a report's evidence."""

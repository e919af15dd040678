"""Arrow Flight SQL on grpcio: messages and framing, with no rule of the warehouse in them."""

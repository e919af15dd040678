load_from:
  - grpc_server: { socket: sockets/verifier, location_name: verifier }
  - grpc_server: { socket: sockets/reporter, location_name: reporter }

load_from:
  - grpc_server: {host: code-server, port: 4000, location_name: dj_assets}

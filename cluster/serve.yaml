# A model under Ray Serve. On a running cluster's head: serve deploy cluster/serve.yaml
# Every node needs bdecf with ray[serve], and the two paths below. See docs/serving.md.
proxy_location: EveryNode
http_options:
  host: 127.0.0.1 # 0.0.0.0 lets a load balancer reach each node's proxy
  port: 8000

applications:
  - name: bdecf
    route_prefix: /
    import_path: bdecf.distributed.serve:build
    # `serve deploy` does not send your shell's variables. The dashboard shows these: put no key here.
    # runtime_env: {env_vars: {AWS_ENDPOINT_URL: "https://s3.example.com"}}
    args:
      folder: /srv/bdecf/export
      token_file: /srv/bdecf/token
      # store: /srv/bdecf/live.sqlite # for POST /events and /items, with all replicas on one node
    deployments:
      - name: bdecf
        num_replicas: 2 # each uses one core, and holds its own copy of the model
        max_ongoing_requests: 16
        ray_actor_options:
          num_cpus: 1
        logging_config:
          enable_access_log: false

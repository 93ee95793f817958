# A master with a pool of slaves. docs/how-to/containers.md says how to start it.
services:
  master:
    image: localhost/wheelfarm
    command:
      - sh
      - -ec
      - >
        test -e /etc/wheelfarm/pool.toml ||
        wheelfarm enroll pool --pool --master master:5555 --out /etc/wheelfarm/pool.toml;
        exec wheelfarm up --slaves 0 --http 0.0.0.0:8080 --listen 0.0.0.0:5555
    ports:
      # Leave out the address to serve your network.
      - 127.0.0.1:8080:8080
    volumes:
      - home:/var/lib/wheelfarm
      - pool:/etc/wheelfarm
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    stop_grace_period: 1m
    restart: unless-stopped

  slave:
    image: localhost/wheelfarm
    command:
      - sh
      - -ec
      - >
        until test -e /etc/wheelfarm/pool.toml; do sleep 1; done;
        exec wheelfarm-slave --config /etc/wheelfarm/pool.toml
    depends_on: [master]
    deploy:
      replicas: 2
    volumes:
      - cache:/var/cache/wheelfarm
      - pool:/etc/wheelfarm:ro
    cap_drop: [ALL]
    # The sandbox makes namespaces, and mounts its own /proc in them.
    security_opt:
      - no-new-privileges
      - seccomp=unconfined
      - systempaths=unconfined
      - apparmor=unconfined
      - label=disable
    restart: unless-stopped

volumes:
  home:
  cache:
  pool:

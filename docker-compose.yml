# MySQL, Redis and the daemon, for development. The passwords are public, so the ports are on loopback.
name: cacheplugin

services:
  mysql:
    image: mysql:8.4
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      MYSQL_DATABASE: shop
      MYSQL_USER: shop
      MYSQL_PASSWORD: shop
    ports: ["127.0.0.1:${MYSQL_PORT:-3306}:3306"]
    volumes:
      - mysql:/var/lib/mysql
      - ./deploy/daemon-account.sql:/docker-entrypoint-initdb.d/daemon-account.sql:ro
    healthcheck:
      # Over TCP, on which the server does not listen until the accounts exist.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --user=shop, --password=shop]
      interval: 2s
      start_period: 2m

  redis:
    image: redis:8
    command: [redis-server, --protected-mode, "no", --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s

  cacheplugind:
    build: .
    environment:
      CACHEPLUGIND_MYSQL: cacheplugind:cacheplugind@tcp(mysql:3306)/shop
      CACHEPLUGIND_REDIS: redis://redis:6379
    ports: ["127.0.0.1:${CACHEPLUGIND_PORT:-9464}:9464"]
    restart: unless-stopped
    depends_on:
      mysql: { condition: service_healthy }
      redis: { condition: service_healthy }

volumes:
  mysql:

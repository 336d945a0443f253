# Every registry that bowout supports, with no authentication, and an agent that uses them all.
# For trying things out on Linux: the ports are open to this machine only.
#
#   docker compose up -d
#   docker compose exec agent bowout doctor

services:
  etcd:
    image: quay.io/coreos/etcd:v3.6.4
    command:
      - etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://127.0.0.1:2379
    ports: ["127.0.0.1:2379:2379"]

  consul:
    image: hashicorp/consul:1.21
    command: [agent, -dev, -client=0.0.0.0, -hcl=disable_update_check=true]
    ports: ["127.0.0.1:8500:8500"]

  zookeeper:
    image: zookeeper:3.9
    ports: ["127.0.0.1:2181:2181"]

  nacos:
    image: nacos/nacos-server:v2.5.1
    environment:
      MODE: standalone
    # Clients find gRPC 1000 above the HTTP port.
    ports: ["127.0.0.1:8848:8848", "127.0.0.1:9848:9848"]

  # Eureka's makers publish no image, so this is the server that the tests use.
  eureka:
    build:
      context: integration/java/eureka
      dockerfile_inline: |
        FROM maven:3.9-eclipse-temurin-17
        WORKDIR /eureka
        COPY . .
        RUN mvn -q -B compile dependency:copy-dependencies -DincludeScope=runtime
        ENTRYPOINT ["java", "-cp", "target/classes:target/dependency/*", "bowout.eureka.Server"]
    command: [--server.address=0.0.0.0, --server.port=8761]
    ports: ["127.0.0.1:8761:8761"]

  agent:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    # It serves the providers of this machine, so it must see their sockets and processes.
    network_mode: host
    pid: host
    user: root
    cap_add: [SYS_PTRACE]
    environment:
      BOWOUT_REGISTRIES: >-
        etcd=etcd://127.0.0.1:2379
        consul=consul://127.0.0.1:8500
        zookeeper=zookeeper://127.0.0.1:2181
        nacos=nacos://127.0.0.1:8848
        eureka=eureka://127.0.0.1:8761
    volumes: ["agent-state:/var/lib/bowout"]
    depends_on: [etcd, consul, zookeeper, nacos, eureka]

volumes:
  agent-state:

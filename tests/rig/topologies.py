"""Redis as it is run in production: behind Sentinel, and as a Cluster."""

import subprocess

import redis

from tests.rig.programs import eventually, free_port, require
from tests.rig.servers import RedisServer


def _folder(parent, name):
    (parent / name).mkdir()
    return parent / name


class SentinelGroup:
    """A primary, a replica and one sentinel, on Debian's Redis 7.0."""

    def __init__(self, folder, down_after_ms=1000):
        program = require("redis-server")
        options = ("--repl-diskless-sync-delay", "0")
        self.servers = [RedisServer(_folder(folder, n), *options, program=program) for n in "ab"]
        self.servers[1].client.replicaof("127.0.0.1", self.servers[0].port)
        eventually(lambda: self.servers[1].client.info()["master_link_status"] == "up")

        port, config = free_port(), folder / "sentinel.conf"
        config.write_text(
            f"bind 127.0.0.1\nport {port}\ndir {folder}\n"
            f"sentinel monitor ledger 127.0.0.1 {self.servers[0].port} 1\n"
            f"sentinel down-after-milliseconds ledger {down_after_ms}\n"
            f"sentinel failover-timeout ledger {2 * down_after_ms}\n"
        )
        self._process = subprocess.Popen([program, config, "--sentinel"], stdout=subprocess.DEVNULL)
        self.sentinel = redis.Redis(port=port, protocol=2)
        self.url = f"redis+sentinel://127.0.0.1:{port}/ledger"
        eventually(self.is_whole)
        self.flush()

    @property
    def primary(self):
        port = self.sentinel.sentinel_master("ledger")["port"]
        return next(server for server in self.servers if server.port == port)

    @property
    def replica(self):
        primary = self.primary
        return next(server for server in self.servers if server is not primary)

    def is_whole(self):
        """Whether there is a replica that is ready to take over."""
        replicas = self.sentinel.sentinel_slaves("ledger")
        return (
            self.sentinel.sentinel_master("ledger")["flags"] == "master"
            and [(r["flags"], r["master-link-status"]) for r in replicas] == [("slave", "ok")]
            and self.replica.client.info().get("master_link_status") == "up"
        )

    @property
    def failovers(self):
        return self.sentinel.sentinel_master("ledger")["config-epoch"]

    def is_copying(self):
        """Whether the replica takes writes, which a new one is slow to begin."""
        return self.primary.client.pipeline(False).publish("probe", "").wait(1, 1000).execute()[1]

    def revive(self, server):
        """Start a killed server again as a replica, as an operator's start-up script would."""
        server.start("--replicaof", "127.0.0.1", str(self.primary.port))

    def flush(self):
        self.primary.client.flushall()
        eventually(self.is_copying)

    def stop(self):
        self.sentinel.close()
        self._process.kill()
        self._process.wait()
        for server in self.servers:
            server.stop()


class Cluster:
    """Three Valkey primaries, each with `replicas` replicas."""

    def __init__(self, folder, replicas=0):
        # Each is chosen just before its server starts, or something else could take it meanwhile.
        bus_ports = (str(free_port()) for _ in range(3 * (1 + replicas)))
        options = ("--cluster-enabled", "yes", "--cluster-node-timeout", "3000")
        options += ("--repl-diskless-sync-delay", "0")
        self.servers = [
            RedisServer(_folder(folder, port), *options, "--cluster-port", port)
            for port in bus_ports
        ]
        addresses = [f"127.0.0.1:{server.port}" for server in self.servers]
        create = ["--cluster", "create", *addresses, "--cluster-replicas", str(replicas)]
        subprocess.run(
            [require("redis-cli"), *create, "--cluster-yes"], check=True, capture_output=True
        )
        eventually(lambda: all(self._is_ready(server) for server in self.servers))
        self.url = f"redis+cluster://{','.join(addresses[:3])}"

    @staticmethod
    def _is_ready(server):
        linked = server.client.info().get("master_link_status", "up") == "up"
        return linked and server.client.cluster("info")["cluster_state"] == "ok"

    def flush(self):
        for server in self.servers[:3]:
            server.client.flushall()

    def stop(self):
        for server in self.servers:
            server.stop()

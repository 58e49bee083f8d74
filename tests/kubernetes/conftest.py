import pytest

from tests.kubernetes.control_plane import ControlPlane
from tests.kubernetes.images import local_images
from tests.kubernetes.node import Node
from tests.kubernetes.release import Release, run_budget
from tests.rig.programs import require


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    require("helm")
    with ControlPlane(tmp_path_factory.mktemp("cluster")) as plane:
        plane.start()
        yield plane


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return local_images(tmp_path_factory.mktemp("agent-image"))


@pytest.fixture
def node(cluster, images, tmp_path):
    with Node(cluster, tmp_path, dict(images)) as started:
        yield started


@pytest.fixture
def namespace(cluster):
    return cluster.restricted_namespace("team")


@pytest.fixture(scope="module")
def release(cluster, images, tmp_path_factory):
    """Runs may make three requests. Namespaces named `team-*` may have sidecars."""
    by_workload = {
        "name": "per-workload",
        "scope": "standing",
        "by": ["k8s.namespace.name", "k8s.workload.name"],
        "max_cost": 100,
    }
    with Node(cluster, tmp_path_factory.mktemp("release"), images) as node:
        installed = Release(cluster, node)
        installed.deploy(
            policy={"budgets": [run_budget(3), by_workload]},
            injection={"sidecarNamespaces": ["team-*"]},
        )
        node.callback(installed.helm, "uninstall", "outlay", "--ignore-not-found")
        installed.start("redis", "central", "webhook")
        yield installed

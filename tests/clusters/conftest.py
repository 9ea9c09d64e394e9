import os
import socket
import sys

import pytest


@pytest.fixture(autouse=True)
def isolated(project, tmp_path):
    """Ray calls outside addresses as it starts, and the daemons here ask for no password."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or socket.gethostname() != "head":
        pytest.exit("run these with `make test-clusters`, which gives them a network of their own")
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    project.environment |= {"PATH": path, "HOME": str(tmp_path)}

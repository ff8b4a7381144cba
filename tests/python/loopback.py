"""Runs a command where loopback is the only network: python loopback.py COMMAND...

mpirun listens on every other interface that it can see, whatever it is told.
"""

import fcntl
import os
import socket
import struct
import sys

CANNOT_ISOLATE = 77
SET_INTERFACE_FLAGS = 0x8914
UP = 1
# Shared memory carries the arrays, and there may be more ranks than cores. Open MPI 4 and 5
# have different names for both.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct,usnic",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}

if __name__ == "__main__":
    user, group = os.getuid(), os.getgid()
    try:
        os.unshare(os.CLONE_NEWNET | (os.CLONE_NEWUSER if user != 0 else 0))
    except OSError:
        sys.exit(CANNOT_ISOLATE)
    own = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in own.items() if user != 0 else []:
        with open(f"/proc/self/{name}", "w") as file:  # noqa: PTH123
            file.write(text)
    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    os.execvp(sys.argv[1], sys.argv[1:])

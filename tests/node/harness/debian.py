"""The slow parts of the guest, built once and kept under .tools: Debian, its kernel, our dependencies."""

import hashlib
import shutil
import sys
import tomllib

from tests.node.harness import dockerfile
from tests.node.harness.host import contained, in_root, run
from tests.support.programs import ROOT, program

CACHE = ROOT / ".tools" / "guest"
SUITE = "bookworm"
PYTHON_VERSION = "3.11"
NODE_PACKAGES = (
    "systemd dbus kmod containerd runc containernetworking-plugins nftables busybox-static python3-pip"
)
# This flavour has NVMe and ext4 built in, so it boots without an initramfs.
KERNEL_PACKAGE = "linux-image-cloud-amd64"


def system():
    """A folder with `root` (the node's files), `vmlinuz` and `python.tar` (the image's first layer)."""
    return _cached("system", (SUITE, NODE_PACKAGES, KERNEL_PACKAGE, dockerfile.packages()), _build_system)


def dependencies():
    """The image layer that holds the libraries Sublet needs."""
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    folder = _cached("dependencies", required, lambda folder: _build_dependencies(folder, required))
    return folder / "layer.tar"


def linked_copy(destination):
    """The node's files, as hard links: add or replace files there, but change none in place."""
    run("cp", "--archive", "--link", system() / "root", destination)
    return destination


def install_wheels(wheels, layer):
    """Makes an image layer of these wheels, installed and byte-compiled as the Dockerfile does it."""
    root = linked_copy(layer.with_suffix(".root"))
    shutil.move(wheels, root / "wheels")
    in_root(root, "pip install --no-cache-dir --no-index --no-deps --target /opt/sublet /wheels/*.whl")
    run("tar", "--create", "--file", layer, "--directory", root, "opt")
    shutil.rmtree(root)


def _cached(name, inputs, build):
    folder = CACHE / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    if not folder.exists():
        for outdated in CACHE.glob(f"{name}-*"):
            shutil.rmtree(outdated)
        unfinished = folder.with_suffix(".unfinished")
        unfinished.mkdir(parents=True)
        build(unfinished)
        unfinished.rename(folder)
    return folder


def _mirror():
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:
        raise RuntimeError("apt knows no Debian mirror; add one to its sources and run `apt-get update`")
    return mirrors[0]


def _build_system(folder):
    root = folder / "root"
    included = ",".join(dockerfile.packages())
    contained(program("debootstrap"), "--variant=minbase", f"--include={included}", SUITE, root, _mirror())
    unused = [
        "./var/cache/apt/*",
        "./var/lib/apt/lists/*",
        "./usr/share/doc",
        "./usr/share/locale",
        "./dev/*",
    ]
    excluded = [f"--exclude={pattern}" for pattern in unused]
    run("tar", "--create", "--file", folder / "python.tar", *excluded, "--directory", root, ".")
    in_root(
        root,
        f"""
        apt-get update
        apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io {NODE_PACKAGES}
        cd /tmp
        apt-get download $(apt-cache depends {KERNEL_PACKAGE} | sed -n 's/.*Depends: //p')
        dpkg-deb --extract linux-image-*.deb kernel
        mv kernel/boot/vmlinuz-* /vmlinuz
        mv kernel/lib/modules /usr/lib/
        depmod $(ls /usr/lib/modules)
        rm -r /tmp/* /var/cache/apt/* /var/lib/apt/lists/* /usr/share/doc /usr/share/locale
        rm /etc/resolv.conf /etc/hostname /etc/containerd/config.toml
        """,
    )
    (root / "vmlinuz").rename(folder / "vmlinuz")


def _build_dependencies(folder, required):
    wheels = folder / "wheels"
    target = ["--python-version", PYTHON_VERSION, "--only-binary", ":all:"]
    run(sys.executable, "-m", "pip", "download", *target, "--dest", wheels, *required)
    install_wheels(wheels, folder / "layer.tar")

"""The guest's disk: the cached Debian, plus the kubelet and an image of the code as it is now."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import yaml

from tests.node.harness import debian, dockerfile
from tests.node.harness.host import contained, run
from tests.support.programs import ROOT, program

FILES = Path(__file__).with_name("files")
WORKLOAD_IMAGE = "busybox:latest"


def build(folder):
    """Returns the disk image. `folder` must share a file system with the cache, for hard links."""
    root = debian.linked_copy(folder / "root")
    shutil.copytree(FILES, root, dirs_exist_ok=True)
    shutil.copy(program("kubelet"), root / "usr/bin")
    _import_image(root, WORKLOAD_IMAGE, [_busybox_layer(root, folder)], {"Cmd": ["/bin/sleep", "inf"]})
    layers = [debian.system() / "python.tar", debian.dependencies(), _wheel_layer(folder)]
    _import_image(root, _shipped_image(), layers, dockerfile.image_config())
    disk = folder / "disk.img"
    run(program("mke2fs"), "-t", "ext4", "-O", "^has_journal", "-d", root, disk, "8G")
    shutil.rmtree(root)
    return disk


def _shipped_image():
    images = yaml.safe_load((ROOT / "manifests/kustomization.yaml").read_text())["images"]
    [image] = [each for each in images if each["name"] == "sublet"]
    return f"{image.get('newName', 'sublet')}:{image['newTag']}"


def _wheel_layer(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder / "wheels", ROOT)
    debian.install_wheels(folder / "wheels", folder / "sublet.tar")
    return folder / "sublet.tar"


def _busybox_layer(root, folder):
    programs = folder / "busybox/bin"
    programs.mkdir(parents=True)
    shutil.copy(root / "usr/bin/busybox", programs)
    for name in ("sh", "sleep"):
        (programs / name).symlink_to("busybox")
    run("tar", "--create", "--file", folder / "busybox.tar", "--directory", programs.parent, "bin")
    return folder / "busybox.tar"


def _import_image(root, name, layers, config):
    """Has the guest's own containerd unpack an image now, at native speed; emulated, it takes minutes."""
    archive = root / "image"
    archive.mkdir()
    for layer in layers:
        (archive / layer.name).hardlink_to(layer)
    rootfs = {"type": "layers", "diff_ids": [_digest(layer) for layer in layers]}
    image = {"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs}
    manifest = {"Config": "image.json", "RepoTags": [name], "Layers": [p.name for p in layers]}
    (archive / "image.json").write_text(json.dumps(image))
    (archive / "manifest.json").write_text(json.dumps([manifest]))
    script = """
        mount -t proc proc /proc
        mount -t tmpfs tmpfs /run
        printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]' > /run/unpack-only.toml
        containerd --config /run/unpack-only.toml &
        until ctr version; do kill -0 $!; sleep 0.1; done
        tar --create --directory /image . | ctr --namespace k8s.io images import -
        kill $! && wait
    """
    contained("--net", "chroot", root, "sh", "-ec", script)
    shutil.rmtree(archive)


def _digest(path):
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"

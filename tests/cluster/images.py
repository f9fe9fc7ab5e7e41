"""Build every image in containers/, and stand-ins for those that a registry would supply.

All of them start from a Debian that mmdebstrap makes, so no registry is needed.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from tests.support.needs import ROOT, TOOLS
from tests.support.vllm import CPU_ARGUMENTS, CPU_ENVIRONMENT, vllm_environment

REGISTRY = "images.test"
STAND_INS = Path(__file__).with_name("stand_ins")
_OURS = ("gateway", "prepare", "airflow", "llamacpp")
ON_THE_NODE = ("pause", "postgres", "vllm", "llamacpp", *(f"paddock-{name}" for name in _OURS))
_PYTHON = sysconfig.get_python_version()
_OWN_AUTHORITIES = Path("/usr/local/share/ca-certificates")


def image(name):
    return f"{REGISTRY}/{name}:{version('airflow-paddock')}"


def _side_by_side(*jobs):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda job: job(), jobs))


class Builder:
    def __init__(self, folder):
        self.folder = folder
        self.buildah = ["buildah", f"--root={folder}/images", f"--runroot={folder}/run"]
        self.buildah += ["--storage-driver=overlay"]

    def _run(self, name, *command):
        log = self.folder / f"{name}.log"
        with log.open("w") as output:
            status = subprocess.call(list(map(str, command)), stdout=output, stderr=output)
        if status:
            raise SystemExit(f"{log.read_text()[-4000:]}\nThe image {name} cannot be built.")

    def _debian(self):
        """It takes over this machine's settings for pip, and any authorities that they rely on."""
        root = self.folder / "debian"
        if not root.exists():
            partial = root.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            self._run("debian", "mmdebstrap", "--variant=apt", "bookworm", partial)
            if _OWN_AUTHORITIES.exists():
                shutil.copytree(_OWN_AUTHORITIES, partial / _OWN_AUTHORITIES.relative_to("/"))
            partial.rename(root)
        variables = (f'ENV {k}="{v}"' for k, v in os.environ.items() if k.startswith("PIP_"))
        recipe = self.folder / "debian.Dockerfile"
        recipe.write_text("\n".join(["FROM scratch", "COPY . /", *sorted(variables)]))
        self._build("debian", recipe, root)

    def _llamacpp(self):
        """Only llama.cpp's programs, and the libraries that they load."""
        folder = self.folder / "llama.cpp"
        if not folder.exists():
            shutil.copytree(TOOLS / "gguf-py", folder / "bin" / "gguf-py")
            (folder / "lib").mkdir()
            for name in ("llama-server", "llama-quantize", "convert_hf_to_gguf.py"):
                shutil.copy(TOOLS / name, folder / "bin")
            loaded = subprocess.check_output(["ldd", TOOLS / "llama-server"], text=True).split()
            for library in loaded:
                if library.startswith(str(TOOLS.resolve().parent)):
                    shutil.copy(library, folder / "lib")
            # MKL loads these once it runs.
            for part in ("core", "intel_lp64", "sequential", "def", "avx2"):
                for library in TOOLS.parent.glob(f"lib/libmkl_{part}.so.*"):
                    shutil.copy(library, folder / "lib")
        return folder

    def _build(self, name, recipe, context, **arguments):
        started = time.monotonic()
        wheels = [path for path in os.environ.get("PIP_FIND_LINKS", "").split() if path[0] == "/"]
        self._run(
            name,
            *(*self.buildah, "build", "--isolation=chroot", "--layers", "--pull-never"),
            *(f"--volume={path}:{path}:ro" for path in wheels),
            *(f"--build-arg={name}={value}" for name, value in arguments.items()),
            *("--format=docker", f"--file={recipe}", f"--tag={image(name)}", context),
        )
        print(f"Built {name} in {time.monotonic() - started:.0f} s", flush=True)

    def _stand_in(self, name, base, context=STAND_INS, **arguments):
        self._build(
            name,
            STAND_INS / f"{name}.Dockerfile",
            context,
            BASE=image(base),
            PYTHON=_PYTHON,
            **arguments,
        )

    def _ours(self, name, base):
        self._build(
            f"paddock-{name}", ROOT / "containers" / f"{name}.Dockerfile", ROOT, BASE=image(base)
        )

    def _vllm(self):
        # One patch is laid over every engine's pod, so what only vLLM needs is in its image.
        words = [f"{name}={value}" for name, value in CPU_ENVIRONMENT.items()]
        words += ["python -m vllm.entrypoints.cli.main", '"$@"', *map(shlex.quote, CPU_ARGUMENTS)]
        packages = vllm_environment() / "lib" / f"python{_PYTHON}" / "site-packages"
        self._stand_in("vllm", "libraries", packages, START=" ".join(words))

    def build_all(self):
        self._debian()
        (self.folder / "installer").mkdir(exist_ok=True)
        shutil.copy2(shutil.which("micromamba"), self.folder / "installer")
        _side_by_side(
            lambda: self._stand_in("python", "debian", self.folder / "installer"),
            lambda: self._stand_in("postgres", "debian"),
            lambda: self._stand_in("pause", "debian"),
        )
        _side_by_side(
            lambda: self._stand_in("libraries", "python", ROOT),
            lambda: self._ours("gateway", "python"),
            vllm_environment,
        )
        self._stand_in("llamacpp", "libraries", self._llamacpp())
        _side_by_side(
            lambda: self._ours("airflow", "libraries"),
            lambda: self._ours("prepare", "libraries"),
            lambda: self._ours("llamacpp", "llamacpp"),
            self._vllm,
        )

    def build_for_compose(self):
        (self.folder / "weed").mkdir(exist_ok=True)
        shutil.copy2(TOOLS / "weed", self.folder / "weed")
        self._stand_in("seaweedfs", "debian", self.folder / "weed")
        self._stand_in("postgres-entrypoint", "postgres")

    def copy(self, name, destination):
        source = f"containers-storage:[overlay@{self.folder}/images+{self.folder}/run]{name}"
        copy = ["skopeo", "copy", "--dest-oci-accept-uncompressed-layers"]
        self._run("export", *copy, source, destination)

    def export(self, folder):
        """As one OCI layout, in which a layer that several images have stands once."""
        for name in map(image, ON_THE_NODE):
            self.copy(name, f"oci:{folder}:{name}")


if __name__ == "__main__":
    (builder := Builder(Path(sys.argv[1]))).build_all()
    if sys.argv[2] == "docker":
        builder.build_for_compose()

"""Builds lastlap-node and lastlap with dpkg-deb and rpmbuild; see `make packages`."""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

import click
from packaging.utils import canonicalize_name

from lastlap import __version__
from lastlap.core.errors import cause_of

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
#: A virtual environment over the distribution's Python.
HOME = "usr/lib/lastlap"
UNITS = "usr/lib/systemd/system"
DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
#: All that the node daemon, the owners' commands and a node's `doctor` import.
NODE_LIBRARIES = {
    *("beautifulsoup4", "click", "clustershell", "iced-x86", "lastlap", "msgpack", "msgspec"),
    *("nvidia-ml-py", "pyzmq", "rich", "soupsieve", "typing-extensions"),
}
NOT_ON_NODES = ("daemon/controller", "forecast", "onnx_models", "standalone", "training")
MAX_NODE_BYTES = 30_000_000
#: With -I, the PYTHONPATH and PYTHONHOME of a user's modules do not reach lastlap.
LAUNCHER = f"#!/{HOME}/bin/python -I\nfrom lastlap.cli import main\n\nmain()\n"
#: Debian's name and RPM's for each step of deploy/packages/scripts.sh.
SCRIPTS = {"preinst": "pre", "postinst": "post", "prerm": "preun", "postrm": "postun"}


@dataclass(frozen=True)
class Package:
    name: str
    summary: str
    units: tuple[str, ...]

    def script(self, step: str) -> str:
        text = (ROOT / "deploy/packages/scripts.sh").read_text()
        return f'{text}\nname={self.name} units="{" ".join(self.units)}"\n{step} "$@"\n'


NODE = Package(
    "lastlap-node",
    "lastlap's node daemon, and the commands for the owners of jobs",
    ("lastlap-node.service", "lastlap-login.service"),
)
HEAD = Package(
    "lastlap",
    "Extends the Slurm and PBS jobs that are about to finish",
    (
        *("lastlap-controller.service", "lastlap-hook.service"),
        *("lastlap-release.service", "lastlap-release.timer"),
    ),
)


@dataclass(frozen=True)
class Build:
    """Each package's files are gathered under `work`, in a folder of its name."""

    work: Path
    python: str
    series: str
    arch: str
    release: int

    @property
    def version(self) -> str:
        return f"{__version__}-{self.release}"

    def path(self, package: Package, name: str = "") -> Path:
        path = self.work / package.name / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def run(*command: object) -> str:
    return subprocess.check_output([*map(str, command)], cwd=ROOT, text=True)


def stage_libraries(build: Build) -> None:
    name = f"{HOME}/lib/python{build.series}/site-packages"
    head, node = build.path(HEAD, name), build.path(NODE, name)
    # setuptools would add the modules that an earlier build left there.
    shutil.rmtree(ROOT / "build/lib", ignore_errors=True)
    run(BIN / "uv", "build", "--quiet", "--wheel", "--out-dir", build.work)
    run(
        *(BIN / "uv", "pip", "install", "--quiet", "--link-mode=copy", "--target", head),
        *("--constraint=constraints.txt", f"--python-version={build.series}"),
        *(f"--python-platform={build.arch}-manylinux_2_28", *build.work.glob("*.whl")),
    )
    for scripts in ("bin", "etc", "share"):
        shutil.rmtree(head / scripts, ignore_errors=True)
    for note in (head / ".lock", *head.glob("lastlap-*/direct_url.json")):
        note.unlink()
    # No account that runs it may write there, and a node image need not keep the files' times.
    compiler = (build.python, "-m", "compileall", "-q", "--invalidation-mode=checked-hash")
    run(*compiler, "-s", build.path(HEAD), "-p", "/", head)
    node.mkdir()
    for library in list(distributions(path=[str(head)])):
        if canonicalize_name(library.name) in NODE_LIBRARIES:
            for top in {file.parts[0] for file in library.files}:
                for path in (head / top, *head.glob(f"__pycache__/{Path(top).stem}.*")):
                    if path.exists():
                        os.renames(path, node / path.relative_to(head))
    for part in NOT_ON_NODES:
        os.renames(node / "lastlap" / part, head / "lastlap" / part)


def stage_system_files(build: Build) -> None:
    build.path(NODE, f"{HOME}/pyvenv.cfg").write_text(
        "home = /usr/bin\ninclude-system-site-packages = false\n"
    )
    build.path(NODE, f"{HOME}/bin/python").symlink_to(f"/usr/bin/python{build.series}")
    build.path(NODE, "usr/bin/lastlap").write_text(LAUNCHER)
    build.path(NODE, "usr/bin/lastlap").chmod(0o755)
    deploy = build.path(NODE, "usr/share/lastlap/deploy")
    shutil.copytree(ROOT / "deploy", deploy, ignore=shutil.ignore_patterns("ansible", "packages"))
    for kind in ("sysusers", "tmpfiles"):
        (deploy / f"systemd/{kind}.conf").rename(build.path(NODE, f"usr/lib/{kind}.d/lastlap.conf"))
    for package in (NODE, HEAD):
        for unit in package.units:
            (source,) = deploy.glob(f"*/{unit}")
            text = source.read_text().replace("/opt/lastlap/bin/", "/usr/bin/")
            build.path(package, f"{UNITS}/{unit}").write_text(text)
            source.unlink()
        shutil.copy(
            ROOT / "LICENSE", build.path(package, f"usr/share/doc/{package.name}/copyright")
        )
    share = build.path(NODE, "usr/share")
    run(BIN / "lastlap", "manuals", share)
    for page in list(share.glob("man/man1/*.1")):
        page.with_suffix(".1.gz").write_bytes(gzip.compress(page.read_bytes(), mtime=0))
        page.unlink()
    run("chmod", "-R", "u=rwX,go=rX", build.path(NODE), build.path(HEAD))


def installed_bytes(root: Path) -> int:
    """In blocks of 4 KiB, as on a disk or in tmpfs."""
    return sum(-(-path.lstat().st_size // 4096) * 4096 for path in root.rglob("*"))


def pack_deb(build: Build, package: Package, folder: Path) -> Path:
    root, arch = build.path(package), DEBIAN_ARCHITECTURES[build.arch]
    base = f"python{build.series}, libc6 (>= 2.28), libstdc++6, systemd"
    fields = {
        "Package": package.name,
        "Version": build.version,
        "Architecture": arch,
        "Maintainer": "lastlap",
        "Section": "admin",
        "Priority": "optional",
        "Installed-Size": installed_bytes(root) >> 10,
        "Depends": base if package is NODE else f"{NODE.name} (= {build.version})",
        "Description": package.summary,
    }
    control = build.path(package, "DEBIAN/control")
    control.write_text("".join(f"{name}: {value}\n" for name, value in fields.items()))
    for step in SCRIPTS:
        control.with_name(step).write_text(package.script(step))
        control.with_name(step).chmod(0o755)
    result = folder / f"{package.name}_{build.version}_{arch}.deb"
    run("dpkg-deb", "--root-owner-group", "-Zzstd", "--build", root, result)
    shutil.rmtree(control.parent)
    return result


def pack_rpm(build: Build, package: Package, folder: Path) -> Path:
    root = build.path(package)
    base = f"python{build.series}, glibc >= 2.28, libstdc++, systemd"
    needs = base if package is NODE else f"{NODE.name} = {build.version}"
    own = [root / HOME, *root.glob("usr/share/lastlap"), *root.glob("usr/share/doc/*")]
    # The folders around the other files belong to the distribution.
    others = [p for p in root.rglob("*") if p.is_file() and not any(map(p.is_relative_to, own))]
    lines = [
        *(f"Name: {package.name}", f"Version: {__version__}", f"Release: {build.release}"),
        *(f"Summary: {package.summary}", "License: MIT", "AutoReqProv: no"),
        *(f"Requires: {needs}", f"Requires(post): {needs}", "%description", package.summary),
        *(f"%{ours}\n{package.script(step).replace('%', '%%')}" for step, ours in SCRIPTS.items()),
        *("%files", "%defattr(-,root,root,-)", *(f"/{p.relative_to(root)}" for p in own + others)),
    ]
    spec = build.work / f"{package.name}.spec"
    spec.write_text("\n".join(lines) + "\n")
    result = folder / f"{package.name}-{build.version}.{build.arch}.rpm"
    macros = {
        "_topdir": build.work / "rpm",
        "_rpmdir": folder,
        "_rpmfilename": result.name,
        "_binary_payload": "w3.zstdio",
        "_build_id_links": "none",
    }
    run(
        *("rpmbuild", "--quiet", "-bb", "--noclean", "--nodeps", "--target", build.arch),
        *(f"--define={name} {value}" for name, value in macros.items()),
        *("--dbpath", build.work / "rpm/db", "--buildroot", root, spec),
    )
    return result


PACKERS = {"deb": pack_deb, "rpm": pack_rpm}


@click.command(help=__doc__)
@click.option("--python", required=True, help="A Python of the series that the hosts have.")
@click.option("--arch", type=click.Choice(DEBIAN_ARCHITECTURES), required=True)
@click.option("--release", type=click.IntRange(1), required=True)
@click.argument("folder", type=click.Path(path_type=Path, resolve_path=True))
@click.argument("formats", nargs=-1, required=True, type=click.Choice(PACKERS))
def main(python, arch, release, folder, formats):
    os.umask(0o022)
    folder.mkdir(parents=True, exist_ok=True)
    series = run(python, "-c", "import sysconfig; print(sysconfig.get_python_version())").strip()
    with tempfile.TemporaryDirectory() as work:
        build = Build(Path(work), python, series, arch, release)
        stage_libraries(build)
        stage_system_files(build)
        for package in (NODE, HEAD):
            size = installed_bytes(build.path(package))
            files = sum(not path.is_dir() for path in build.path(package).rglob("*"))
            print(f"{package.name} installs {size / 1e6:.1f} MB in {files} files")
            if package is NODE and size > MAX_NODE_BYTES:
                sys.exit(f"that is over the limit of {MAX_NODE_BYTES / 1e6:.0f} MB")
            for name in formats:
                print(f"  {PACKERS[name](build, package, folder)}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"make packages: {cause_of(error)}")
    except subprocess.CalledProcessError as error:
        sys.exit(f"make packages: {Path(error.cmd[0]).name} failed; its message is above")

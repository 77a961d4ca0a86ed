"""Name the programs and libraries that a log shows to be missing, and packages that have them."""

import json
import re
from collections.abc import Iterable, Sequence

from samerun.core.judge.logs import NOT_FOUND_BY_SHELL

# By package: the programs, headers, libraries (without `.so`) and pkg-config names that it brings.
_BRINGS = {
    "autoconf": "autoconf autoreconf",
    "binutils": "ar as ld nm objdump readelf strip",
    "bzip2": "bunzip2 bzlib.h libbz2",
    "cairo": "cairo.h libcairo",
    "cyrus-sasl": "sasl/sasl.h libsasl2",
    "diffutils": "cmp diff",
    "ffmpeg": "ffprobe",
    "file zstd": "file",  # as for libmagic
    "findutils": "find xargs",
    "fontconfig": "fc-list libfontconfig",
    "freetype": "ft2build.h libfreetype freetype2",
    "gawk": "awk",
    "gcc": "cc",
    "geos": "geos-config geos_c.h libgeos_c",
    "gettext": "msgfmt msgmerge xgettext",
    "glib": "glib-2.0 libglib-2.0 libgobject-2.0 libgthread-2.0",
    "gmp": "gmp.h libgmp",
    "gnupg": "gpg",
    "graphviz": "dot graphviz/cgraph.h",
    "gxx": "c++ g++",
    "gzip": "gunzip zcat",
    "hdf5": "hdf5.h libhdf5",
    "krb5": "krb5-config gssapi/gssapi.h",
    "libcurl": "curl-config curl/curl.h",
    "libegl": "libEGL",
    "libgdal-core": "gdal-config libgdal",
    "libgl": "libGL",
    "libjpeg-turbo": "jpeg jpeglib.h libjpeg",
    "libmagic zstd": "libmagic",  # its package does not say that it needs zstd
    "libpng": "png.h",
    "libpq": "pg_config libpq-fe.h",
    "libsndfile": "sndfile.h",
    "libsodium": "sodium.h",
    "libxcb": "",
    "libxml2-devel": "xml2-config libxml/xmlversion.h libxml-2.0",
    "libxslt": "xslt-config xsltproc",
    "mariadb-connector-c": "mariadb_config mysql_config mysql.h libmariadb mysqlclient",
    "mercurial": "hg",
    "nodejs": "node npm npx",
    "openjdk": "java javac",
    "openldap": "lber.h ldap.h libldap",
    "openssh": "scp ssh ssh-keygen",
    "pango": "libpango-1.0",
    "portaudio": "portaudio.h libportaudio",
    "postgresql": "initdb pg_ctl postgres psql",
    "procps-ng": "free pgrep pkill ps",
    "redis-server": "redis-cli",
    "rust": "cargo rustc",
    "sqlite": "sqlite3",
    "tk": "libtcl8.6 libtk8.6 libtcl9.0 libtcl9tk9.0",
    "unixodbc": "sql.h libodbc",
    "xorg-libsm": "libSM",
    "xorg-libx11": "X11/Xlib.h libX11",
    "xorg-libxext": "libXext",
    "xorg-libxrender": "libXrender",
    "yaml": "yaml.h libyaml libyaml-0",
    "zlib": "zlib.h",
    "zsh": "",
    "zstd": "zstd.h libzstd",
}
_NAMED_AFTER_THEIR_PROGRAM = (
    "automake bison cmake curl fish flex gfortran git go jq m4 make ninja pandoc patch perl "
    "pkg-config rsync swig tar tesseract unzip wget which xz zip"
)
_PACKAGES = {name: name for name in _NAMED_AFTER_THEIR_PROGRAM.split()} | {
    thing: package for package, things in _BRINGS.items() for thing in (package, *things.split())
}

_NAME = r"([\w+][\w.+-]{0,99})"
_SURELY_MISSING = re.compile(
    rf"(?<![\w.+-]){_NAME}\.so[\d.]*: cannot open shared object file"
    r"|fatal error: (\w[\w./+-]{0,99}\.h(?:pp)?): No such file"
    rf"|{NOT_FOUND_BY_SHELL}"
    rf"|(?<![\w.+-]){_NAME} executable not found"
    rf"|env: \W{_NAME}\W: No such file"
    rf"|could not start '{_NAME}': No such file"
    rf"|command '{_NAME}' failed: No such file"
    rf"|in _execute_child\n.*\n.*No such file or directory: '{_NAME}'"
)
# These may be about something else, such as a data file. They count only for a name that we know.
_PERHAPS_MISSING = re.compile(
    rf"No such file or directory: (?:PosixPath\()?'{_NAME}'"
    rf"|[Ff]ailed to find {_NAME}|Bad {_NAME} executable|could not be found for {_NAME}"
    rf"|pkg-config --exists {_NAME}|Package '?{_NAME}'?(?: was|,.*,)? not found"
)


def missing_programs(log: str, programs: Sequence[str], of_check: Sequence[str] = ()) -> str | None:
    """Say what `log` shows to be missing, with the plan's new `programs` line if it is known."""
    names = [found[found.lastindex or 0] for found in _SURELY_MISSING.finditer(log)]
    perhaps = (found[found.lastindex or 0].rstrip(".") for found in _PERHAPS_MISSING.finditer(log))
    names += [name for name in perhaps if name in _PACKAGES]
    present = [*programs, *of_check]
    # A build may try several names for a library that the image does have.
    names = [name for name in dict.fromkeys(names) if not _is_listed(name, present)][:5]
    if not names:
        return None
    problem = f"the image lacks {', '.join(names)}"
    if not (packages := [each for name in names for each in packages_of(name)]):
        return f"{problem}. If a conda-forge package has that, add it to the plan's `programs`."
    line = plan_line("programs", [*programs, *packages])
    return f"{problem}. Put this at the top of the plan, and run `samerun lock`: {line}"


def packages_of(program: str) -> list[str]:
    """The conda-forge packages that bring a well-known program. Empty for any other."""
    return _PACKAGES.get(program, "").split()


def _is_listed(name: str, programs: Sequence[str]) -> bool:
    return name in _PACKAGES and set(packages_of(name)) <= set(programs)


def plan_line(key: str, values: Iterable[str]) -> str:
    """A line for a plan that sets `key` to a list, such as `programs = ["git"]`."""
    return f"{key} = {json.dumps(list(dict.fromkeys(values)), ensure_ascii=False)}"

"""Build an image from its locked spec: the conda packages, then the wheels and their bytecode."""

import fnmatch
import hashlib
import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial
from operator import or_

from samerun.build.distributions import Origin, SourceBuild
from samerun.build.tools import BuildTools
from samerun.core.formats.document import Platform
from samerun.core.formats.locks import ImageSpec, Package, Recipe, SdistDependency
from samerun.fetch.archives import Archives
from samerun.image.conda import unpack_conda
from samerun.image.crates import crate_tree
from samerun.image.oci import Image
from samerun.image.venv import contested, packaged_files
from samerun.image.wheels import install_wheel
from samerun.sources.archives import unpack_archive
from samerun.sources.build_system import files_to_build
from samerun.sources.shape import check_names
from samerun.store.layers import Layer, cached_layer
from samerun.store.progress import Progress
from samerun.store.threads import Memo, in_parallel
from samerun.store.tree import File, Link, Spool, Tree, placed_in

# One Python package of an image: a published wheel, or an sdist that is built into one.
Member = Package | SdistDependency


class ImageBuilder:
    """A builder of images, which builds each one once and reuses the layers in the cache."""

    def __init__(self, archives: Archives, tools: BuildTools, progress: Progress) -> None:
        self._archives = archives
        self._tools = tools
        self._progress = progress
        self._cache = tools.cache
        self._images = Memo[Image]()
        self._interpreters = Memo[Image]()
        self._bare_specs = Memo[ImageSpec]()

    @property
    def platform(self) -> Platform:
        """The platform of the images that can run here."""
        return self._tools.sandbox.runtime.platform

    @property
    def jobs(self) -> int:
        """How many containers run at once."""
        return self._tools.sandbox.jobs

    def build_all(self, specs: Sequence[ImageSpec]) -> list[Image]:
        """Build the images in parallel, and show their progress."""
        with self._progress.stage("Images", len(specs)) as advance:

            def build(spec: ImageSpec) -> Image:
                image = self.build(spec)
                advance(1)
                return image

            return in_parallel(build, specs, self._tools.sandbox.jobs + 1, often_cached=True)

    def build(self, spec: ImageSpec) -> Image:
        """The image for `spec`. Only the layers that the cache lacks are built."""
        return self._images.get(spec.digest(), lambda: self._assemble(spec))

    def interpreter(self, spec: ImageSpec) -> Image:
        """An image of only the spec's conda packages, which is enough to compile bytecode in."""
        bare = self._bare(spec)
        key, make = ["interpreter", bare.digest()], partial(self._conda_tree, spec)
        return self._interpreters.get(
            key[1],
            lambda: Image(
                bare, {"conda": cached_layer(self._cache, key, make, spec.recipe.folders)}
            ),
        )

    def source_build(
        self,
        name: str,
        tree: Tree,
        builder: ImageSpec,
        origin: Origin,
        programs: Sequence[str] = (),
    ) -> SourceBuild:
        """Build the image `builder`, and return a `SourceBuild` that builds `tree` in it."""
        return SourceBuild(self._tools, name, tree, self.build(builder), origin, programs)

    def dependency(self, dependency: SdistDependency) -> SourceBuild:
        """The `SourceBuild` for a dependency that is locked as an sdist or a commit."""
        tree, git = self._archives.tree(dependency.sdist), dependency.git
        if git:
            origin = Origin.of_commit(git.subdirectory, git.checkout)
            files = files_to_build(tree, origin.project)
            return self.source_build(dependency.sdist.name, files, dependency.builder, origin)
        return self.source_build(
            dependency.sdist.file, tree, dependency.builder, Origin(is_sdist=True)
        )

    def _bare(self, spec: ImageSpec) -> ImageSpec:
        """The spec without its Python packages."""
        emptied: dict[str, object] = {"wheels": [], "sdists": []}
        emptied |= dict.fromkeys(["order", "crates", "auditwheel"])
        without = partial(spec.model_copy, update=emptied)
        return self._bare_specs.get(spec.digest(), without)

    def _assemble(self, spec: ImageSpec) -> Image:
        tools, spread, bare = self._tools, _spread(spec), self._bare(spec).digest()
        keys = {name: ["wheels", bare, [each.digest() for each in spread[name]]] for name in spread}
        found = {name: layer for name, key in keys.items() if (layer := tools.find_cached(key))}

        def base_layers() -> dict[str, Layer]:
            base = self.interpreter(spec)
            layers = dict(base.layers)
            if spec.recipe.generate:
                layers["generated"] = self._generated(base)
            if spec.crates:
                layers["crates"] = self._crates(spec.crates)
            if spec.auditwheel:
                layers["auditwheel"] = self._auditwheel(base, spec.auditwheel)
            return layers

        def wheel_layers(names: list[str]) -> dict[str, Layer]:
            """Build these layers in one container. Starting one costs more than a small layer."""
            trees = [self._installed(spread[name], spec) for name in names]
            compiled = tools.bytecode(self.interpreter(spec), trees)
            return {
                name: tools.cached(keys[name], partial(or_, tree, extra))
                for name, tree, extra in zip(names, trees, compiled, strict=True)
            }

        missing = {name: sum(map(_size, spread[name])) for name in spread if name not in found}
        parts: list[Callable[[], dict[str, Layer]]] = [
            base_layers,
            *(partial(wheel_layers, names) for names in _shares(missing, tools.sandbox.jobs)),
        ]
        base, *built = in_parallel(lambda part: part(), parts, len(parts))
        layers = ChainMap(found, *built)
        image = Image(spec, base | {name: layers[name] for name in spread})
        if spec.order and spread:
            shared = tools.cached(["shared", image.digest], partial(self._shared_files, image))
            return Image(spec, image.layers | {"wheels-shared": shared}) if shared.tree else image
        return image

    def _shared_files(self, image: Image) -> Tree:
        """The files that several packages have, each from the one that pip would install last."""
        image.tree()  # raises if one layer has a file where another has a folder
        spec, order = image.spec, image.spec.order or []
        rank = {name: number for number, name in enumerate(order)}
        winners = {
            path: max(names, key=lambda name: rank.get(name, -1))
            for path, names in contested(packaged_files(image)).items()
        }
        tree: Tree = {}
        for name, member in _named(spec):
            if name in winners.values():
                installed = self._installed([member], spec)
                tree |= {path: installed[path] for path in winners if winners[path] == name}
        return tree | self._tools.bytecode(self.interpreter(spec), [tree])[0]

    def _generated(self, base: Image) -> Layer:
        """The layer of files that the recipe's `generate` script writes, such as time zones."""
        command = ["python", "-c", base.spec.recipe.generate or ""]
        purpose = f"generate the files of the image for Python {base.spec.python}"
        make = partial(self._tools.run, base, command, {}, purpose, "Run `samerun lock --update`.")
        return self._tools.cached(["generated", base.digest], make)

    def _auditwheel(self, base: Image, wheels: list[Package]) -> Layer:
        """The layer of auditwheel, in a folder where the build's own code does not find it."""

        def make() -> Tree:
            tree: Tree = {}
            for wheel in wheels:
                tree |= placed_in("opt/auditwheel", self._archives.tree(wheel))
            return tree | self._tools.bytecode(base, [tree])[0]

        return self._tools.cached(["auditwheel", base.digest, [w.sha256 for w in wheels]], make)

    def _crates(self, crates: list[Package]) -> Layer:
        def make() -> Tree:
            archives = dict(zip(crates, self._archives.files(crates), strict=True))
            return crate_tree(archives, self._cache.scratch)

        return cached_layer(self._cache, ["crates", [crate.digest() for crate in crates]], make)

    def _conda_tree(self, spec: ImageSpec) -> Tree:
        scratch, recipe = self._cache.scratch, spec.recipe
        wanted = _wanted(recipe)

        def unpack(package: Package) -> Tree:
            archive = self._archives.file(package)
            return unpack_conda(package, archive, f"/{recipe.prefix}", scratch, wanted)

        tree: Tree = {}
        largest_first = sorted(spec.conda, key=lambda package: -package.size)
        unpacked = dict(zip(largest_first, in_parallel(unpack, largest_first, 4), strict=True))
        for package in spec.conda:
            tree |= placed_in(recipe.prefix, unpacked[package])
        tree |= {path: Link(target) for path, target in recipe.links.items()}
        with Spool(scratch) as spool:
            tree |= {path: spool.add(text.encode()) for path, text in recipe.files.items()}
        check_names("The image", tree, "Two of its programs clash. Leave one out of `programs`.")
        return tree

    def _installed(self, members: list[Member], spec: ImageSpec) -> Tree:
        scratch, recipe = self._cache.scratch, spec.recipe
        tree: Tree = {}
        for name, archive in in_parallel(self._wheel, members, 4):
            wheel = unpack_archive(name, archive, scratch)
            tree |= install_wheel(name, wheel, spec, recipe.prefix, recipe.scripts, scratch)
        return tree

    def _wheel(self, member: Member) -> tuple[str, File]:
        if isinstance(member, Package):
            return member.file, self._archives.file(member)
        return self.dependency(member).build("wheel")


def _wanted(recipe: Recipe) -> Callable[[str], bool]:
    """A test for whether a conda package's file enters the image. `keep` overrides `prune`."""
    prune, keep = (
        re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
        for globs in (recipe.prune, recipe.keep)
    )
    return lambda path: not prune.match(path) or bool(keep.match(path))


def _size(member: Member) -> int:
    return member.size if isinstance(member, Package) else member.sdist.size


def _named(spec: ImageSpec) -> list[tuple[str, Member]]:
    wheels: list[tuple[str, Member]] = [(wheel.name, wheel) for wheel in spec.wheels]
    return wheels + [(dependency.sdist.name, dependency) for dependency in spec.sdists]


def _spread(spec: ImageSpec) -> dict[str, list[Member]]:
    """Assign the Python packages to layers, by the hash of each package's name.

    A package thus always lands in the same layer, and changing it changes only that layer.
    """
    layers: dict[int, list[Member]] = {}
    for name, member in _named(spec):
        number = hashlib.sha256(name.encode()).digest()[0] % spec.recipe.wheel_layers
        layers.setdefault(number, []).append(member)
    return {f"wheels-{number}": layers[number] for number in sorted(layers)}


def _shares(sizes: dict[str, int], count: int) -> list[list[str]]:
    """Split the names into at most `count` groups of about equal total size."""
    shares: list[list[str]] = [[] for _ in range(min(count, len(sizes)))]
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        min(shares, key=lambda share: (sum(sizes[each] for each in share), len(share))).append(name)
    return shares

"""From a locked spec to an image: the conda packages, then the wheels with their bytecode."""

import fnmatch
import hashlib
import re
from collections.abc import Callable, Sequence
from functools import partial

from samerun import harness
from samerun.formats.locks import ImageSpec, Package, Recipe, SdistDependency
from samerun.image.distributions import Buildable
from samerun.image.layer import Layer, stored
from samerun.image.oci import Image
from samerun.image.tools import bytecode, run_tool, tool_key
from samerun.once import Memo
from samerun.progress import in_parallel
from samerun.snapshot import archive_tree
from samerun.sources.archives import unpack_wheel
from samerun.sources.shape import check_names
from samerun.tree import File, Link, Spool, Tree, placed_in
from samerun.workbench import Workbench

Member = Package | SdistDependency


class ImageBuilder:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._images = Memo[Image]()

    def build_all(self, specs: Sequence[ImageSpec]) -> list[Image]:
        with self._bench.progress.stage("Images", len(specs)) as advance:

            def build(spec: ImageSpec) -> Image:
                image = self.build(spec)
                advance(1)
                return image

            return in_parallel(build, specs, self._bench.jobs + 1)

    def build(self, spec: ImageSpec) -> Image:
        return self._images.get(spec.digest(), lambda: self._assemble(spec))

    def interpreter(self, spec: ImageSpec) -> Image:
        """The spec's conda packages alone: enough to compile bytecode in."""
        bare = spec.model_copy(update={"wheels": [], "sdists": []})
        key = ["interpreter", bare.digest()]
        make = partial(self._conda_tree, spec)
        return Image(bare, {"conda": stored(self._bench.cache, key, make, spec.recipe.folders)})

    def dependency(self, dependency: SdistDependency) -> Buildable:
        tree = archive_tree(self._bench, dependency.sdist)
        return Buildable(dependency.sdist.file, tree, self.build(dependency.builder))

    def _assemble(self, spec: ImageSpec) -> Image:
        base, spread = self.interpreter(spec), _spread(spec)
        makers = {"generated": partial(self._generated_layer, base)} if spec.recipe.generate else {}
        sizes = {}
        for number, members in sorted(spread.items()):
            makers[f"wheels-{number}"] = partial(self._wheels_layer, members, base)
            sizes[f"wheels-{number}"] = sum(map(_size, members))
        # The largest go first, so that no core is left with one of them at the end.
        order = sorted(makers, key=lambda name: -sizes.get(name, 0))
        built = in_parallel(lambda name: makers[name](), order, self._bench.jobs + 1)
        return Image(spec, base.layers | {name: built[order.index(name)] for name in makers})

    def _generated_layer(self, base: Image) -> Layer:
        bench, arguments = self._bench, ["-c", base.spec.recipe.generate or ""]
        purpose = f"generate the files of the image for Python {base.spec.python}"
        make = partial(
            run_tool, bench, base, arguments, {}, purpose, "Run `samerun lock --update`."
        )
        return stored(bench.cache, ["generated", base.digest, tool_key(bench)], make)

    def _wheels_layer(self, members: list[Member], base: Image) -> Layer:
        built = any(isinstance(member, SdistDependency) for member in members)
        tools = tool_key(self._bench, harness.BYTECODE, *([harness.BACKEND] if built else []))
        key = ["wheels", base.digest, [member.digest() for member in members], tools]
        return stored(self._bench.cache, key, partial(self._wheels_tree, members, base))

    def _conda_tree(self, spec: ImageSpec) -> Tree:
        from samerun.image.conda import unpack_conda

        bench, recipe = self._bench, spec.recipe
        wanted = _wanted(recipe)

        def unpack(package: Package) -> Tree:
            archive = bench.archive(package)
            return unpack_conda(package, archive, f"/{recipe.prefix}", bench.scratch, wanted)

        tree: Tree = {}
        largest_first = sorted(spec.conda, key=lambda package: -package.size)
        unpacked = dict(zip(largest_first, in_parallel(unpack, largest_first, 4), strict=True))
        for package in spec.conda:
            tree |= placed_in(recipe.prefix, unpacked[package])
        tree |= {path: Link(target) for path, target in recipe.links.items()}
        with Spool(bench.scratch) as spool:
            tree |= {path: spool.add(text.encode()) for path, text in recipe.files.items()}
        check_names("The image", tree, "Two of its programs clash. Leave one out of `programs`.")
        return tree

    def _wheels_tree(self, members: list[Member], base: Image) -> Tree:
        from samerun.image.wheels import install_wheel

        bench, spec, recipe = self._bench, base.spec, base.spec.recipe
        tree: Tree = {}
        for name, archive in in_parallel(self._wheel, members, 4):
            wheel = unpack_wheel(name, archive, bench.scratch)
            tree |= install_wheel(name, wheel, spec, recipe.prefix, recipe.scripts, bench.scratch)
        return tree | bytecode(bench, base, tree)

    def _wheel(self, member: Member) -> tuple[str, File]:
        if isinstance(member, Package):
            return member.file, self._bench.archive(member)
        return self.dependency(member).build(self._bench, "wheel")


def _wanted(recipe: Recipe) -> Callable[[str], bool]:
    prune, keep = (
        re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
        for globs in (recipe.prune, recipe.keep)
    )
    return lambda path: not prune.match(path) or bool(keep.match(path))


def _size(member: Member) -> int:
    return member.size if isinstance(member, Package) else member.sdist.size


def _spread(spec: ImageSpec) -> dict[int, list[Member]]:
    """A package's name decides its layer, so changing one package changes one layer."""
    named: list[tuple[str, Member]] = [(wheel.name, wheel) for wheel in spec.wheels]
    named += [(dependency.sdist.name, dependency) for dependency in spec.sdists]
    layers: dict[int, list[Member]] = {}
    for name, member in named:
        number = hashlib.sha256(name.encode()).digest()[0] % spec.recipe.wheel_layers
        layers.setdefault(number, []).append(member)
    return layers

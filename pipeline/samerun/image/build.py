"""From a locked spec to an image: the conda packages, their bytecode, then the wheels."""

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
from samerun.image.tools import bytecode, tool_key
from samerun.once import Memo
from samerun.progress import in_parallel
from samerun.snapshot import archive_tree
from samerun.sources.archives import unpack_wheel
from samerun.sources.shape import check_names
from samerun.tree import File, Link, Spool, Tree, placed_in
from samerun.workbench import Workbench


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
        key = ["conda", bare.digest()]
        make = partial(self._conda_tree, spec)
        return Image(bare, {"conda": stored(self._bench.cache, key, make, spec.recipe.folders)})

    def dependency(self, dependency: SdistDependency) -> Buildable:
        tree = archive_tree(self._bench, dependency.sdist)
        return Buildable(dependency.sdist.file, tree, self.build(dependency.builder))

    def _assemble(self, spec: ImageSpec) -> Image:
        bench = self._bench
        base = self.interpreter(spec)
        conda = base.layers["conda"]
        recipes: dict[str, tuple[object, Callable[[], Tree]]] = {
            "conda-bytecode": (None, lambda: bytecode(bench, base, conda.tree))
        }
        for number, members in sorted(_spread(spec).items()):
            make = partial(self._wheels_tree, members, spec, base)
            recipes[f"wheels-{number}"] = ([member.digest() for member in members], make)

        def layer(name: str) -> Layer:
            contents, make = recipes[name]
            tools = [tool_key(bench, tool) for tool in (harness.BYTECODE, harness.BACKEND)]
            return stored(bench.cache, ["layer", base.digest, contents, tools], make)

        layers = in_parallel(layer, list(recipes), bench.jobs + 1)
        return Image(spec, {"conda": conda, **dict(zip(recipes, layers, strict=True))})

    def _conda_tree(self, spec: ImageSpec) -> Tree:
        from samerun.image.conda import unpack_conda

        bench, recipe = self._bench, spec.recipe
        wanted = _wanted(recipe)

        def unpack(package: Package) -> Tree:
            archive = bench.archive(package)
            return unpack_conda(package, archive, f"/{recipe.prefix}", bench.scratch, wanted)

        tree: Tree = {}
        for files in in_parallel(unpack, spec.conda, 4):
            tree |= placed_in(recipe.prefix, files)
        tree |= {path: Link(target) for path, target in recipe.links.items()}
        with Spool(bench.scratch) as spool:
            tree |= {path: spool.add(text.encode()) for path, text in recipe.files.items()}
        check_names("The image", tree, "Two of its programs clash. Leave one out of `programs`.")
        return tree

    def _wheels_tree(
        self, members: list[Package | SdistDependency], spec: ImageSpec, base: Image
    ) -> Tree:
        from samerun.image.wheels import install_wheel

        bench, recipe = self._bench, spec.recipe
        tree: Tree = {}
        for name, archive in in_parallel(self._wheel, members, 4):
            wheel = unpack_wheel(name, archive, bench.scratch)
            tree |= install_wheel(name, wheel, spec, recipe.prefix, recipe.scripts, bench.scratch)
        return tree | bytecode(bench, base, tree)

    def _wheel(self, member: Package | SdistDependency) -> tuple[str, File]:
        if isinstance(member, Package):
            return member.file, self._bench.archive(member)
        return self.dependency(member).build(self._bench, "wheel")


def _wanted(recipe: Recipe) -> Callable[[str], bool]:
    prune, keep = (
        re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
        for globs in (recipe.prune, recipe.keep)
    )
    return lambda path: not prune.match(path) or bool(keep.match(path))


def _spread(spec: ImageSpec) -> dict[int, list[Package | SdistDependency]]:
    """A package's name decides its layer, so changing one package changes one layer."""
    named: list[tuple[str, Package | SdistDependency]] = [
        (wheel.name, wheel) for wheel in spec.wheels
    ]
    named += [(dependency.sdist.name, dependency) for dependency in spec.sdists]
    layers: dict[int, list[Package | SdistDependency]] = {}
    for name, member in named:
        number = hashlib.sha256(name.encode()).digest()[0] % spec.recipe.wheel_layers
        layers.setdefault(number, []).append(member)
    return layers

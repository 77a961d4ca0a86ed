"""Recognise the harnesses and the image recipes that samerun has shipped.

A harness reports the tests' outcomes, so another harness can report any. A recipe can write
any file into an image, so another recipe can change upstream's code although every locked hash is
upstream's.
"""

import re

from samerun.core.formats.locks import Recipe

# The digest of each harness that samerun has shipped. Entries are added, never removed.
HARNESSES = frozenset(
    {
        "sha256:0e5d318648f99105d81f43e0b050e38dffe58905e13702aa38abfbd970baae50",
        "sha256:4b4f4bf91946a4eed761f75f582a4777c3cb3040c48880b58c3d2b0cd1fb390e",
        "sha256:8bdedc048891a441dcd4cb2eac114ad60eea81073836b447a6b0aa82e8f56569",
        "sha256:cd604200b4530de37747617a8cdf45e2857145c18be55f5395b428a00a7da459",
        "sha256:f2496d7430daefc7b3f3fcdffeceb79c9b1da76b0881b383ff699eb362cebbd0",
        "sha256:e5f08761069ebf2dbe839edfd07c77a45e878178d71fbad8feead34adf9d7b5d",
        "sha256:b0724fb58aae79ff5ee418a8e6e79b3c6ffc7d10ca9dd4ca1fa975251dbf4e91",
        "sha256:b76f5d9191dd1040c9c4d344b50731d990cf9ebee641d51048d20dc35e96dafd",
        "sha256:e2674685ab311e25c717f9e58fa2046a63f52f4efb1dc2ac5d3e389d212aa723",
        "sha256:621341b9bdb4892766e9fde625c86acdcc01d655a1bf6efb526632cd2b286096",
        "sha256:59f3826ce7386078a0ad6db8298c86d9bcd092e42cbb1c6abd8bd204d5b74058",
        "sha256:2f11e62c245bbd0d804ed897a89be0cac0c69a044462993be25ff7e0128cd622",
    }
)
# For each platform and layout of glibc, with and without a compiler. None is ever removed.
_RECIPES = frozenset(
    {
        "sha256:0cef929ac57ad55486fb88d1852a507c6c0955a1ee2b91eaf5b1da00b4cae07c",
        "sha256:46ee5676f4a2acd822a50fc67b8b229c840ecaf00dedb7eb3d4745473d5a72ef",
        "sha256:9333a20fa901ebf4a0e6375c4029cde37e9f1ba92d4ece7bbc889fb6eb40aecf",
        "sha256:d6b657d2e57c1125e9eaf2c3986bc73a63046d220cf4ee088b2e813eedd99568",
        "sha256:03fba0c4d035d918ca87773af490e74852f0dbbe537d8383ecdedf7a3d6fa761",
        "sha256:2018eea945e993a71f155be088eecc132a515861e346a3103bde2f8fe8437b5f",
        "sha256:3b1e9074787f6db7c28a4c8b752ce455559a7bec6f7a0fb4e29eff6a95e3e242",
        "sha256:fa9b58b68c1d79bc41041b4ac489103e9aecd0ef12c9ee2f45031b3ab1da6d10",
        "sha256:23f68b9aee114a14cbb383872e75c906cc717728f7381488530857bbddcc8616",
        "sha256:4be68fea4b760048b87abf8673647c7ee5b2137d0a6396cde8a7f6f9ab8f8436",
        "sha256:4d3e223ddb92f4c8da5121abc6edd7f206db448f9795b1b2bb4d64db49fa54ad",
        "sha256:da11fbfd91118afd2733701cdcf03e5f495c05c3d2100a0f01bc30bedadb4c59",
        "sha256:407dfb44e46ce0d0af50b057897f74457883485e9d7acb63d36b83582d8998a1",
        "sha256:5b7612279f30178f38f8ae894aa562766d400b9ac2b71726caddcc271917f77d",
        "sha256:652bf8592011fe31f1c4a5dc60978ed1cea17ba08dfe40e72aefe52596ec8716",
        "sha256:ce8181d7dd97f8feb2c3274d72bd7047c3d5001764ef3774889071e067dc5a50",
    }
)
_HEADERS = re.compile(r"include/site/python3\.\d+")  # the one part that depends on the Python


def is_shipped(recipe: Recipe) -> bool:
    return recipe_digest(recipe) in _RECIPES


def recipe_digest(recipe: Recipe) -> str:
    """The recipe's digest, which is the same for every Python."""
    is_usual = recipe.headers and _HEADERS.fullmatch(recipe.headers)
    return (recipe.model_copy(update={"headers": None}) if is_usual else recipe).digest()

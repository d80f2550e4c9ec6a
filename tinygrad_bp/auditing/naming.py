"""What people call their weights, data and losses. Names only settle what numbers cannot."""

import re

_WEIGHT = re.compile(
    r"weights?|bias(es)?|thetas?|kernels?|filters?|syn(apses?)?|coefs?|intercept|params?|embeddings?"
)
_SHORT_WEIGHT = re.compile(r"w[a-z]{0,2}|b[a-z]?")
_ABOUT_A_WEIGHT = re.compile(
    r"d|grad\w*|deltas?|nabla|velocit\w+|momentum|cache|prev\w*|sum|updates?"
    r"|decay|samples?|class|lr|rate|masks?|penalty|reg|scale"
)
_DATA = re.compile(
    r"[xyt]s?|[xy](train|test|val|b|i)|inputs?|outputs?|targets?|labels?|data(set)?|rows?|batch"
    r"|samples?|features?|images?|masks?|noise|adj(acency)?|state|\w?prev\w*|mean|mu|std|sigma|var"
    r"|eps(ilon)?|lambda|lambd|lmbda|lam|reg|decay|penalty|margin|temperature|class|lr|rate|eta"
)
_MEASURE = re.compile(r"loss(es)?|costs?|objective|[ms]se|nll|entropy|likelihood")
_ERROR = re.compile(r"err(ors?)?|total")
_SLOPE = re.compile(r"deriv\w*|prime|grad\w*|deltas?|backward")
_RATE = re.compile(r"lr|l?rate|learning\w*|eta|alpha|step")
_ONLY_RATE = re.compile(r"lr|lrate|learning\w*")  # an `alpha` or a `step` has other uses


def words_of(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text)
    return re.findall(r"[a-z]+", spaced.lower())


def _own_words(name: str) -> list[str]:
    """Those of the last identifier, which is `W1` in `net.params['W1'][0]`."""
    return words_of(["", *re.findall(r"[^\W\d]\w*", name)][-1])


def _has(pattern: re.Pattern, words: list[str]) -> bool:
    return any(map(pattern.fullmatch, words))


def says_weight(name: str) -> bool:
    words = _own_words(name)
    is_usual = _has(_WEIGHT, words) or _has(_SHORT_WEIGHT, words[:1])
    return is_usual and not _has(_ABOUT_A_WEIGHT, words)


def says_gain(name: str) -> bool:
    """Of an array. A lone number of such a name is a setting."""
    return bool({"gamma", "beta", "gain"} & set(_own_words(name)))


def says_data(name: str) -> bool:
    """Whether it is a name for rows, targets or a setting. `w_input` is not."""
    return _has(_DATA, _own_words(name)) and not says_weight(name)


def says_slope(text: str) -> bool:
    """As `d_loss` and `cost_derivative` do."""
    words = words_of(text)
    return _has(_SLOPE, words) or (len(words) > 1 and words[0] == "d")


def says_loss(text: str) -> bool:
    return _has(_MEASURE, words_of(text)) or text.rpartition(".")[2] in ("J", "E", "L")


def says_error(text: str) -> bool:
    return says_loss(text) or _has(_ERROR, words_of(text))


def says_rate(name: str) -> bool:
    return _has(_RATE, _own_words(name))


def says_update(target: str, change: str) -> bool:
    """Whether adding this change to the target trains it, as in `W1 -= eta * dW1`."""
    words = words_of(change)
    if says_weight(target) or says_weight(target.partition("[")[0]):
        return says_slope(change) or _has(_RATE, words)
    return not says_rate(target) and _has(_ONLY_RATE, words)


def stem(name: str) -> str:
    """What `W1` has in common with `W2`, and `layers[0].b` with `layers[1].b`."""
    return re.sub(r"\d+", "", name)

"""Canonical N-Quads by PyLD, with the safe mode and the limits that it lacks."""

import copy
import hashlib
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, NoReturn

from cachetools import LRUCache
from pyld import canon, jsonld
from pyld.context_resolver import ContextResolver

from cuebook.actors.credentials.verification.documents import Sources
from cuebook.actors.credentials.verification.findings import Invalid, Undecided
from cuebook.actors.credentials.verification.parsing import Json, as_list

MAX_VALUES, MAX_REPEATS, MAX_CONTEXTS, MAX_LOOKALIKES, CPU_SECONDS = 5000, 1000, 20, 6, 3

CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")  # PyLD does not escape these
_ABSOLUTE = re.compile(r"_:|[A-Za-z][A-Za-z0-9+.-]*:[^\s<>]*$")

_lock = threading.Lock()  # PyLD's own caches have none
_processed: LRUCache[str, Any] = LRUCache(20)  # by content, so no copy can be stale

Dataset = dict[str, list[Json]]


class _Missing(Exception):
    """Contexts are fetched outside the lock, so that a slow host holds nobody else up."""


def to_dataset(document: Json, sources: Sources) -> Dataset:
    """Refuses whatever would be left out of the quads, since no signature could cover that."""
    values = list(_walk(document))
    if len(values) > MAX_VALUES:
        _too_complex(f"it has more than {MAX_VALUES:,} values")
    if any(isinstance(value, dict) and "@index" in value for value in values):
        _unsigned("@index")
    contexts: dict[str, Json] = {}
    while len(contexts) <= MAX_CONTEXTS:
        try:
            with _lock:
                return _convert(document, contexts)
        except Exception as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, _Missing | Invalid | Undecided):
                cause = cause.__cause__ or cause.__context__
            if isinstance(cause, Invalid | Undecided):
                raise cause from None
            if cause is None:
                why = getattr(error, "code", None) or type(error).__name__
                raise Invalid("bad_form", f"it is not valid JSON-LD ({why})") from None
            url = str(cause)
        contexts[url] = sources.cached("context", url)
    raise Undecided("too_complex", f"it needs more than {MAX_CONTEXTS} contexts")


def _convert(document: Json, contexts: dict[str, Json]) -> Dataset:
    def load(url: str, options: object = None) -> Json:
        if url not in contexts:
            raise _Missing(url)
        return {"contextUrl": None, "documentUrl": url, "document": copy.deepcopy(contexts[url])}

    resolver = ContextResolver(_processed, load, MAX_CONTEXTS)
    options = {"base": None, "documentLoader": load, "contextResolver": resolver}
    expanded = jsonld.expand(document, options, on_property_dropped=_unsigned)
    repeats: Counter[object] = Counter()
    for node in _walk(expanded):
        if isinstance(node, dict):
            names = [node.get("@id", "_:"), *as_list(node.get("@type")), *node]
            for name in names:
                if not (name.startswith("@") or _ABSOLUTE.match(name)):
                    _unsigned(name)
            for name, value in node.items():
                if name.startswith("_:"):
                    _unsigned(name)
                repeats[node.get("@id", id(node)), name] += len(as_list(value))
    if max(repeats.values(), default=0) > MAX_REPEATS:  # PyLD compares each with all the others
        _too_complex(f"a property has more than {MAX_REPEATS:,} values")
    dataset: Dataset = jsonld.to_rdf(expanded, options)
    return dataset


def canonical(dataset: Dataset, hash_name: str) -> bytes:
    quads = _Canonicalizer(hash_name).main(dataset, {"format": "application/n-quads"})
    named = {"\b": r"\b", "\f": r"\f"}
    escaped = CONTROL.sub(lambda c: named.get(c[0], f"\\u{ord(c[0]):04X}"), quads)
    return escaped.encode(errors="surrogatepass")


class _Canonicalizer(canon.URDNA2015):  # type: ignore[misc]
    def __init__(self, hash_name: str) -> None:
        super().__init__()
        self._hash_name, self._give_up = hash_name, time.thread_time() + CPU_SECONDS

    def create_hash(self) -> Any:
        if time.thread_time() > self._give_up:
            _too_complex("its graph takes too long to put in order")
        return hashlib.new(self._hash_name)

    def create_hash_to_related(self, id_: str, issuer: Any) -> Any:
        related = super().create_hash_to_related(id_, issuer)
        if any(len(nodes) > MAX_LOOKALIKES for nodes in related.values()):  # each order is tried
            _too_complex("too many of its blank nodes look alike")
        return related


def _walk(value: object) -> Iterator[object]:
    """It does not enter a JSON literal of the expanded form."""
    yield value
    if isinstance(value, list) or (isinstance(value, dict) and value.get("@type") != "@json"):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _walk(each)


def _unsigned(name: object) -> NoReturn:
    raise Invalid("unsigned_field", f"no context defines {str(name)[:100]!r}, so it is not signed")


def _too_complex(why: str) -> NoReturn:
    raise Undecided("too_complex", why)

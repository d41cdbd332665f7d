import json

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from cuebook.actors.credentials.library import copies
from cuebook.actors.credentials.verification.canonical import canonical
from cuebook.actors.credentials.verification.parsing import V1, V2
from tests.credentials.signing import EXAMPLES, LIST, Issuer, check, entry, outcome

ED, P256, P384 = Issuer(), Issuer(ec.SECP256R1()), Issuer(ec.SECP384R1())
ED2020 = "https://w3id.org/security/suites/ed25519-2020/v1"
GOOD, BAD = ("pass", None), ("fail", "bad_signature")


@pytest.mark.parametrize(
    ("issuer", "suite"),
    [
        (ED, "eddsa-rdfc-2022"),
        (ED, "eddsa-jcs-2022"),
        (ED, "Ed25519Signature2020"),
        (P256, "ecdsa-rdfc-2019"),
        (P384, "ecdsa-rdfc-2019"),
        (P384, "ecdsa-jcs-2019"),
    ],
)
def test_data_integrity_covers_every_field(issuer, suite):
    signed = issuer.prove(issuer.credential(**{"@context": [V2, ED2020]}), suite)
    assert check(signed)["summary"] == "verified"
    assert outcome(check({**signed, "name": "Added"}), "proof") == BAD
    for added in (
        {"undefined": 1},
        {"type": [*signed["type"], "Undefined"]},
        {"@index": "x"},
        {"_:x": 1},
    ):
        assert check(signed | added)["checks"]["proof"] == "fail", added
    stolen = issuer.prove(Issuer().credential(**{"@context": [V2, ED2020]}), suite)
    assert outcome(check(stolen), "proof") == ("fail", "issuer_key_mismatch")


def test_a_signed_field_cannot_be_hidden_under_its_full_name():
    signed = ED.prove(ED.credential(validUntil="2020-01-01T00:00:00Z"), "eddsa-rdfc-2022")
    date = {
        "@value": signed.pop("validUntil"),
        "@type": "http://www.w3.org/2001/XMLSchema#dateTime",
    }
    signed["https://www.w3.org/2018/credentials#validUntil"] = date
    assert outcome(check(signed), "proof") == ("fail", "bad_form")


def test_a_status_entry_cannot_be_swapped_for_a_decoy():
    revoked, clear = (entry(index) | {"id": f"{LIST}#{index}"} for index in "01")
    signed, web = (
        ED.prove(ED.credential(credentialStatus=[revoked, clear]), "eddsa-rdfc-2022"),
        {LIST: ED.status_list(b"\x80")},
    )
    assert (check(signed, web)["checks"]["proof"], outcome(check(signed, web), "status")) == (
        "pass",
        ("fail", "revoked"),
    )
    signed |= {
        "credentialStatus": [clear, clear],
        "https://www.w3.org/2018/credentials#credentialStatus": revoked,
    }
    assert outcome(check(signed, web), "proof") == ("fail", "bad_form")


def test_additions_that_the_graph_would_not_show_fail_the_proof():
    signed = ED.prove(ED.credential(), "eddsa-rdfc-2022")
    aliased = {"@context": {"registeredName": "@index"}, "registeredName": "Forged"}
    for added in (
        aliased,
        {"@language": "x"},
        {"@included": [{"id": "urn:x:1"}]},
        {"@grade": 1},
        {"description": "\b"},
    ):
        changed = signed | {"credentialSubject": signed["credentialSubject"] | added}
        assert check(changed)["checks"]["proof"] == "fail", added


def test_control_characters_are_escaped_as_rdfc_says():
    literal = {
        "type": "literal",
        "value": "\b\f\x01\t",
        "datatype": "http://www.w3.org/2001/XMLSchema#string",
    }
    iri = {"type": "IRI", "value": "urn:x"}
    quads = canonical(
        {"@default": [{"subject": iri, "predicate": iri, "object": literal}]}, "sha256"
    )
    assert quads == b'<urn:x> <urn:x> "\\b\\f\\u0001\\t" .\n'


@pytest.mark.parametrize("issuer", [ED, P256, P384])
def test_a_jwt_bare_or_enveloped_or_of_version_1(issuer):
    jwt = issuer.jwt()
    envelope = {"type": "EnvelopedVerifiableCredential", "id": f"data:application/vc+jwt,{jwt}"}
    inner = {"@context": [V1], "type": ["VerifiableCredential"], "credentialSubject": {}}
    old = issuer.jwt({"iss": issuer.did, "nbf": 1, "exp": 2, "vc": inner}, typ="JWT")
    for form in f"\ufeff{jwt}\r\n", envelope, old:
        assert check(form)["summary"] == "verified"
    assert outcome(check(old), "temporal") == ("fail", "expired")
    other = issuer.jwt(issuer.credential(name="Other")).split(".")[1]
    assert outcome(check(jwt.replace(jwt.split(".")[1], other)), "proof") == BAD


def test_a_jwt_must_have_the_right_form_and_the_issuers_key():
    for jwt, reason in [
        (ED.jwt(typ="at+jwt"), "bad_media_type"),
        (ED.jwt(ED.credential(iss="did:example:other")), "issuer_key_mismatch"),
        (ED.jwt(ED.credential(vc={})), "bad_form"),
        (Issuer().jwt(ED.credential()), "issuer_key_mismatch"),
        (Issuer().jwt(ED.credential(), kid=ED.kid), "bad_signature"),
        (ED.jwt().rpartition(".")[0] + ".", "bad_signature"),
    ]:
        assert outcome(check(jwt), "proof") == ("fail", reason)


@pytest.mark.parametrize(
    ("did", "url"),
    [
        ("did:web:a.example", "https://a.example/.well-known/did.json"),
        ("did:web:a.example%3A8443:b:c", "https://a.example:8443/b/c/did.json"),
        ("https://a.example/keys", "https://a.example/keys"),
    ],
)
def test_a_key_counts_only_if_its_controller_asserts_with_it(did, url):
    issuer = Issuer(did=did)
    method = {"id": issuer.kid, "publicKeyMultibase": issuer.multibase}
    document = {
        "id": did,
        "verificationMethod": [method],
        "assertionMethod": [f"#{issuer.multibase}"],
    }
    for signed in issuer.jwt(), issuer.prove(issuer.credential(), "eddsa-jcs-2022"):
        assert outcome(check(signed, {url: document}), "proof") == GOOD
        assert (
            check(signed, {url: document | {"assertionMethod": []}})["summary"] == "not_conformant"
        )
        for web in {}, {url: "<html>"}, {url: document | {"id": "did:web:other"}}:
            assert (check(signed, web)["summary"], check(signed, web)["checks"]["proof"]) == (
                "failed",
                "not_run",
            )


def test_a_context_that_cannot_be_had_is_no_bad_signature():
    signed = ED.prove(ED.credential(), "eddsa-rdfc-2022")
    signed["@context"] = [V2, "https://contexts.example/1"]
    assert outcome(check(signed), "proof") == ("not_run", "context_unavailable")
    assert outcome(check(signed, {"https://contexts.example/1": {"@context": {}}}), "proof") == GOOD


@pytest.mark.parametrize("kind", ["BitstringStatusList", "StatusList2021"])
@pytest.mark.parametrize(
    ("purpose", "reason"), [("revocation", "revoked"), ("suspension", "suspended")]
)
def test_index_zero_is_the_top_bit_and_an_expired_credential_gets_its_status(kind, purpose, reason):
    web = {LIST: Issuer().status_list(b"\x80\x01", kind, purpose)}

    def status(*indexes):
        entries = [entry(index, kind, purpose) for index in indexes]
        expired = ED.credential(credentialStatus=entries, validUntil="2020-01-01T00:00:00Z")
        return outcome(check(ED.jwt(expired), web), "status")

    assert [status("0"), status(15), status("7", "8"), status("7", "0")] == [
        ("fail", reason)
    ] * 2 + [GOOD, ("fail", reason)]
    assert status("16") == status("-1") == ("not_run", "bad_entry")


def test_a_list_that_is_not_acceptable_decides_nothing():
    jwt = ED.jwt(ED.credential(credentialStatus=entry("0")))
    for listing, reason in [
        (ED.status_list(b"\x80")[:-6] + "AAAAAA", "list_bad_signature"),
        (ED.status_list(b"\x80", validUntil="2020-01-01T00:00:00Z"), "list_expired"),
        (ED.status_list(b"\x80", purpose="suspension"), "list_wrong_kind"),
        (ED.status_list(bytes(17 * 2**20)), "list_unreadable"),
        ("<html>", "list_not_a_credential"),
    ]:
        envelope = check(jwt, {LIST: listing})
        assert (envelope["summary"], outcome(envelope, "status")) == ("failed", ("not_run", reason))
        assert envelope["checks"]["proof"] == "pass"


@pytest.mark.parametrize(
    ("dates", "result"),
    [
        ({"validFrom": "2030-01-01T03:00:00+03:00", "validUntil": "2030-01-01T00:00:00Z"}, GOOD),
        ({"validFrom": "2030-01-01T00:00:00.001Z"}, ("fail", "not_yet_valid")),
        ({"validUntil": "2031-01-01T00:00:00"}, ("fail", "bad_date")),
        ({"validUntil": "2031-02-30T00:00:00Z"}, ("fail", "bad_date")),
        ({"nbf": 4 * 10**9}, ("fail", "not_yet_valid")),
        ({"validUntil": None}, ("fail", "bad_date")),
    ],
)
def test_the_window_is_inclusive_and_does_not_block(dates, result):
    envelope = check(ED.jwt(ED.credential(**dates)))
    assert (outcome(envelope, "temporal"), envelope["summary"]) == (result, "verified")


@pytest.mark.parametrize(
    ("context", "url", "name"),
    [
        (
            "https://test.uncefact.org/vocabulary/untp/dpp/0.6.1/context/",
            "https://test.uncefact.org/vocabulary/untp/dpp/untp-dpp-schema-0.6.1.json",
            "Inner",
        ),
        (
            "https://vocabulary.uncefact.org/untp/0.7.0/context/",
            "https://untp.unece.org/artefacts/schema/v0.7.0/dpp/DigitalProductPassport.json",
            "Outer",
        ),
    ],
)
def test_a_untp_schema_is_chosen_by_type_and_version(context, url, name):
    types = ["Extension", "DigitalProductPassport", "VerifiableCredential"]
    subject = {"name": "Outer", "product": {"name": "Inner"}}
    jwt = ED.jwt(
        ED.credential(**{"@context": [V2, context]}, type=types, credentialSubject=subject)
    )
    assert outcome(check(jwt), "schemaConformance") == ("not_run", "schema_unavailable")
    assert outcome(check(jwt, {url: {"required": ["issuer"]}}), "schemaConformance") == GOOD
    envelope = check(jwt, {url: {"properties": {"issuer": {"format": "date"}}}})
    assert (envelope["summary"], envelope["checks"]["schemaConformance"]) == ("verified", "fail")
    assert ED.did not in envelope["warnings"][0]["message"]
    assert (envelope["details"]["subjectName"], envelope["details"]["credentialType"]) == (
        name,
        types[1],
    )


def test_a_credentials_own_schema_may_refer_to_others_but_not_run_for_ever():
    url, other = "https://schemas.example/a", "https://schemas.example/b"
    jwt = ED.jwt(ED.credential(credentialSchema={"id": url, "type": "JsonSchema"}))
    web = {url: {"$ref": "b"}, other: {"required": ["name"]}}
    assert outcome(check(jwt, web), "schemaConformance") == ("fail", "schema_violation")
    assert (
        check(jwt, {url: {"$ref": "file:///etc/hostname"}})["checks"]["schemaConformance"]
        == "not_run"
    )
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    bomb = {"$ref": "#/$defs/d0", "$defs": doubling | {"d60": {"type": "object"}}}
    assert check(jwt, {url: bomb})["checks"]["schemaConformance"] != "fail"


def test_a_graph_that_would_blow_up_gets_no_conclusion():
    proof = ED.prove(ED.credential(), "eddsa-rdfc-2022")["proof"]
    clique = [{"id": f"_:n{n}", "knows": [{"id": f"_:n{m}"} for m in range(12)]} for n in range(12)]
    long = {"@context": {"p": f"urn:{'x' * 300_000}#"}, **{f"p:{n}": n for n in range(1000)}}
    scoped = {"T": {"@id": "urn:t", "@context": {f"t{n}": f"urn:t:{n}" for n in range(2000)}}}
    slow = {"@context": scoped, "all": [{"type": "T", "id": f"urn:n:{n}"} for n in range(700)]}
    for subject in long, slow, clique, {"many": list(range(2000))}, [{"a": n} for n in range(3000)]:
        graph = ED.credential(
            **{"@context": [V2, EXAMPLES]}, credentialSubject=subject, proof=proof
        )
        assert outcome(check(graph), "proof") == ("not_run", "too_complex")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not JSON"),
        (b"\x89PNG\xff", "not JSON"),
        (b"[]", "not a JSON object"),
        (b'{"a": NaN}', "NaN"),
        (b'{"type": 1, "type": 2}', "twice"),
        (b'{"a":' * 70 + b"1" + b"}" * 70, "nested"),
        (b"[" * 100_000, "nested"),
        (b"[" + b"[]," * 200_000 + b"1]", "values"),
        (b'{"type": "EnvelopedVerifiableCredential", "id": 1}', "envelope"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_credential_says_why(data, cause):
    envelope = check(data)
    assert (envelope["summary"], cause in envelope["reasons"]["proof"]["message"]) == (
        "not_conformant",
        True,
    )


def test_the_published_digest_of_compact_json():
    envelope = {
        "@context": ["https://www.w3.org/ns/credentials/v2"],
        "type": "EnvelopedVerifiableCredential",
    }
    envelope["id"] = "data:application/vc+jwt,eyJhbGciOiJFUzI1NiJ9.eyJmb28iOiJiYXIifQ.sig"
    digests = copies.digests_of(json.dumps(envelope, indent=2).encode())
    assert "zQmRN1k4vAy4tDune9Fa164K2aBdG6ukeeH2vPZnTeQUWKQ" in digests


def test_no_odd_value_in_any_field_stops_a_verification():
    whole = ED.credential(
        id="urn:x:1", validFrom="2020-01-01T00:00:00Z", credentialStatus=entry("0")
    )
    for suite in "eddsa-rdfc-2022", "eddsa-jcs-2022":
        signed = ED.prove(whole, suite)
        places = [(None, name) for name in signed]
        places += [(part, name) for part in ("proof", "credentialStatus") for name in signed[part]]
        for part, name in places:
            for odd in {}, [[{}]], 1e308, "\ud800":
                changed = json.loads(json.dumps(signed))
                (changed[part] if part else changed)[name] = odd
                envelope = check(changed, {LIST: ED.status_list(b"\0")})
                assert envelope["summary"] != "verified", (part, name, odd)
                json.dumps(envelope, ensure_ascii=False).encode()

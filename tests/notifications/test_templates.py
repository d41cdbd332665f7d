import pytest

from cuebook import InvalidInput
from cuebook.actors.notifications import Account, Recipient, Text
from tests.notifications.support import SARA, Host

NONE = {"subject": "", "body": "", "template": "welcome"}


def save(host, locale, body, channel="email", **more):
    text = Text(name="welcome", channel=channel, locale=locale, subject="Hi", body=body, **more)
    return host.notifications.templates.save(text)


def test_each_recipient_gets_the_nearest_locale_as_it_was_when_stored(book):
    host = Host(book)
    for locale in "en", "ar", "ar_SA", "fr-CA":
        save(host, locale, locale + " {{ name }}")
    host.notifications.save_account(Account("u", email="u@example.com", locale="ar-EG"))
    recipients = [
        Recipient(f"{name}@example.com", variables={"name": name, "Locale": name})
        for name in ("ar-sa", "fr", "de")
    ]
    stored = host.notify(*recipients, Recipient(account="u", variables={"name": "u"}), **NONE)
    save(host, "en", "changed {{ other }}")
    assert host.notifications.templates.remove("welcome", "email", "AR")
    host.work(stored)
    assert {m.body for m in host.calls} == {"ar_SA ar-sa", "fr-CA fr", "en de", "ar u"}


def test_values_stay_text_in_html(sqlite_book):
    host = Host(sqlite_book)
    name = '<a href="x">{{ 7 * 7 }}&'
    recipient = Recipient(SARA.address, variables={"name": name})
    host.work(host.notify(recipient, html="<p>{{ name }}</p>"))
    assert host.calls[0].html == "<p>&lt;a href=&#34;x&#34;&gt;{{ 7 * 7 }}&amp;</p>"
    assert host.calls[0].body == f"Hello {name}"


def test_mistakes_are_refused_before_anything_is_sent(sqlite_book):
    host = Host(sqlite_book)
    with pytest.raises(InvalidInput, match="template mistake"):
        save(host, "en", "{{ name")
    with pytest.raises(InvalidInput, match="language tag"):
        save(host, "English", "Hi")
    with pytest.raises(InvalidInput, match="no email template called 'welcome'"):
        host.notify(**NONE)
    save(host, "en", "{{ name }}")
    save(host, "ar", "{{ nam }}")
    with pytest.raises(InvalidInput, match="unknown variable nam"):
        host.notify(**NONE)
    with pytest.raises(InvalidInput, match="not both"):
        host.notify(template="welcome")

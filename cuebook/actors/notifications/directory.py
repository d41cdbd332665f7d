"""Works out who a recipient is, and whether a message may go to them now."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from cuebook import InvalidInput
from cuebook.actors.common import addresses, checks
from cuebook.actors.common.sql import chunks, insert
from cuebook.actors.notifications.tables import accounts, opt_outs, suppressions
from cuebook.actors.notifications.values import Account, Category, Recipient

OPTED_OUT = "opted_out"
INVALID_ADDRESS = "invalid_address"

_ACCOUNT = "account:"  # no address can start like this
_ADDRESS = {"email": accounts.c.email, "sms": accounts.c.phone}

# Values are bound as these run, so that no cache of statements keeps an address.
_NAMES, _CHANNEL = (
    sa.bindparam("names", type_=sa.Text, expanding=True),
    sa.bindparam("channel", type_=sa.Text),
)
_BY_ID = accounts.select().where(accounts.c.id.in_(_NAMES))
_BY_ADDRESS = {
    channel: accounts.select().where(column.in_(_NAMES)).order_by(accounts.c.id)
    for channel, column in _ADDRESS.items()
}
_GATES = sa.union_all(
    *(
        sa.select(name, sa.literal(why)).where(name.table.c.channel == _CHANNEL, name.in_(_NAMES))
        for name, why in (
            (opt_outs.c.recipient, OPTED_OUT),
            (suppressions.c.address, INVALID_ADDRESS),
        )
    )
)


@dataclass(frozen=True)
class Contact:
    """Says where a message goes, unless `barred` gives a reason why not."""

    address: str = field(default="", repr=False)
    account: Account | None = None
    barred: str | None = None
    names: tuple[str, ...] = field(default=(), repr=False)  # its address, and its active accounts


def identity(channel: str, recipient: Recipient, region: str) -> str:
    """Return the text that stands for a recipient in deliveries and opt-outs."""
    if not isinstance(recipient, Recipient):
        raise InvalidInput(f"a recipient must be a Recipient, not {type(recipient).__name__}")
    if (recipient.address is None) == (recipient.account is None):
        raise InvalidInput("a recipient needs an address or an account, and not both")
    if recipient.account is not None:
        return of_account(checks.name("the account's ID", recipient.account))
    return addresses.normalise(channel, recipient.address, region)


def of_account(id: str) -> str:
    """Return the identity of the account with this ID."""
    return _ACCOUNT + id


def account_id(identity: str) -> str | None:
    """Return the ID of the account that an identity names, or None if it is an address."""
    return identity.removeprefix(_ACCOUNT) if identity.startswith(_ACCOUNT) else None


def look_up(connection: sa.Connection, channel: str, identity: str, category: Category) -> Contact:
    """Return where a message to this identity goes now, and why it may not."""
    return look_up_all(connection, channel, [identity], category)[identity]


def look_up_all(
    connection: sa.Connection, channel: str, identities: Sequence[str], category: Category
) -> dict[str, Contact]:
    """Look up many identities.

    An address and the accounts that have it share their gates, whichever one was named.
    """
    contacts = {}
    for chunk in chunks(identities):
        found = find(connection, channel, chunk)
        names = [name for contact in found.values() for name in contact.names]
        gates = set(map(tuple, connection.execute(_GATES, {"channel": channel, "names": names})))
        for who, contact in found.items():
            has_left = any((name, OPTED_OUT) in gates for name in contact.names)
            if has_left and not category.transactional:
                contact = replace(contact, barred=contact.barred or OPTED_OUT)
            elif (contact.address, INVALID_ADDRESS) in gates:
                contact = replace(contact, barred=contact.barred or INVALID_ADDRESS)
            contacts[who] = contact
    return contacts


def find(connection: sa.Connection, channel: str, identities: Sequence[str]) -> dict[str, Contact]:
    """Return the address and account of each identity, without reading opt-outs."""
    held: dict[str, list[Account]] = {identity: [] for identity in identities}
    column = _ADDRESS[channel].name
    if ids := [id for each in identities if (id := account_id(each))]:
        for row in connection.execute(_BY_ID, {"names": ids}):
            held[of_account(row.id)].append(Account(**row._asdict()))
    if plain := [each for each in identities if not account_id(each)]:
        for row in connection.execute(_BY_ADDRESS[channel], {"names": plain}):
            held[row._mapping[column]].append(Account(**row._asdict()))
    return {identity: _contact(identity, column, found) for identity, found in held.items()}


def _contact(identity: str, column: str, found: Sequence[Account]) -> Contact:
    is_account = account_id(identity) is not None
    if is_account and not found:
        return Contact(barred="unknown_account")
    active = [account for account in found if account.active]
    address = getattr(found[0], column) if is_account else identity
    if found and not active:
        return Contact(address or "", found[0], "inactive_account")
    if address is None:
        return Contact(account=active[0], barred="no_address")
    names = address, *(of_account(account.id) for account in active)
    return Contact(address, active[0] if active else None, names=names)


def aliases(connection: sa.Connection, identity: str) -> list[str]:
    """Return an identity with its accounts, or with its account's addresses."""
    if id := account_id(identity):
        rows = connection.execute(_BY_ID, {"names": [id]})
        return [identity, *(each for row in rows for each in (row.email, row.phone) if each)]
    rows = connection.execute(_BY_ADDRESS[addresses.channel_of(identity)], {"names": [identity]})
    return [identity, *(of_account(row.id) for row in rows)]


def opt_out(connection: sa.Connection, channel: str, identities: Sequence[str]) -> None:
    """Record that these identities have opted out of a channel."""
    if rows := [{"channel": channel, "recipient": each} for each in sorted(identities)]:
        connection.execute(insert(connection, opt_outs).on_conflict_do_nothing(), rows)


def pass_on_opt_outs(connection: sa.Connection, id: str) -> None:
    """Opt out an account's address on each channel that the account has left."""
    left = sa.select(opt_outs.c.channel).where(
        opt_outs.c.channel.in_(list(_ADDRESS)), opt_outs.c.recipient == (who := of_account(id))
    )
    for channel in connection.scalars(left).all():
        if address := find(connection, channel, [who])[who].address:
            opt_out(connection, channel, [address])


def suppress(connection: sa.Connection, channel: str, address: str, reason: str) -> None:
    """Remember that a provider called an address unknown or invalid."""
    row = {"channel": channel, "address": address, "reason": reason[:500]}
    connection.execute(insert(connection, suppressions).on_conflict_do_nothing(), row)


def reachable(connection: sa.Connection, channel: str, after: str | None, limit: int) -> list[str]:
    """Return the next active accounts that have an address on this channel."""
    a = accounts.c
    query = sa.select(a.id).where(a.active, _ADDRESS[channel].is_not(None), a.id > (after or ""))
    return list(connection.scalars(query.order_by(a.id).limit(limit)))

"""Registers one function as any kind of handler."""

from tests.support.effects import MODES

KINDS = [*MODES, *(f"async {mode}" for mode in MODES)]


def register(inbox, kind, function, type="thing"):
    """Have `function(message, session)` handle each message, in one of the `KINDS`."""

    def each(payloads, ctx):
        for sent in ctx.messages:
            function(sent, ctx.session)

    async def each_async(payloads, ctx):
        for sent in ctx.messages:
            await ctx.session.run_sync(lambda session, sent=sent: function(sent, session))

    handler = each_async if kind.startswith("async") else each
    if kind.endswith("batch"):
        inbox.batch_handler(type, size=50)(handler)
    else:
        inbox.handler(type, group=20 if kind.endswith("group") else 1)(handler)
    # Or the first claims would be too small to share a transaction.
    inbox.consumers["default"].claim_size = 50

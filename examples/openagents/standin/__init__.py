"""A stateful stand-in for the OpenAgents service, as strict and awkward as the real one.

It follows the service's published source, was never compared with a live deployment, and shares no
code with the client that it judges. It has no git routes, and of the Gym only ingest and reads.

    OPENAGENTS_TOKEN=... python examples/openagents/standin --upstream http://127.0.0.1:8000

It listens on loopback, prints its base URL first, answers `GET /health` and stops on SIGTERM. The
account token, `OPENAGENTS_TOKEN`, has both scopes and belongs to an operator.

Options:

    --upstream URL     a chat-completions server, such as `abreast simulate`
    --port N           default 0, a free one
    --deployment NAME  streamed (default), buffered or relay
    --prefix PATH      the only API prefix served; default /api/v1
    --delay-ms N       the proxy's own delay; default 8
    --buffered-cap N   the output cap that the buffered proxy sends upstream; default 4096
    --revision NAME    newest (default) or earlier. Earlier has no `/report`, `lane`, `pricing`,
                       `spent` or `spend`; grants of 256 calls, 1,000,000 tokens, $2 and an hour;
                       8 open threads; event payloads of 16,384 bytes; digests in the Gym's listing

`GET /_standin/state` returns these lists, oldest first:

    threads          the API's thread, plus lane, model, events and grants. A grant is the API's,
                     plus its token
    gym              the API's run, plus body: all that was first posted
    proxy_calls      model (as sent), body_keys, status, error, metered, served_model, thread_id
    upstream_bodies  as sent, but each message is {role, length, sha256} of its text
    requests         method, path, status and fault of every request but those to control routes

A status is null while a request runs, and if it was never answered.

`POST /_standin/set` replaces each setting that it names, or answers 400 and changes nothing:

    catalog          [{id, vendor_id, provider?, context_window?, max_output?, availability?,
                     default?, pricing_basis?, pricing?}], with `pricing` as the API spells it
    tokens           extra tokens: {TOKEN: {scopes, operator?, account?}}. Naming an account makes
                     the token someone else's
    credit_microusd  the allowance, from which all spend so far is taken; default 20,000,000
    limits           for new grants: {max_calls?, max_total_tokens?, max_cost_microusd?,
                     lifetime_s?}, over the revision's defaults. Null is unlimited
    metering_lag_ms  how long after the reply the relay meters a call; default 50
    faults           [{do, method?, path?, skip?, times?}]

A fault's `path` is a regular expression searched for in the whole path. The fault lets `skip`
matching requests by, then fires `times` times, or until the faults are replaced. The first fault
that is due wins. `do` is one of:

    a status number  answer with it, without acting
    drop             close the connection, without acting
    lose_response    act, then close the connection
    hang             neither act nor answer

or, at the proxy only:

                   streamed                  buffered            relay
    swallow_error  200, stop, no usage       the same            the upstream's error frame
    error_frame    200, error frame, [DONE]  502                 a cut stream
    throttled      502, upstream_status 429  502, no details     502, upstream_status 429
    substitute     502 if pinned, else 200   200, nothing shows  200, header and frames show it

The first three leave the call unmetered. `substitute` is metered, and makes the grant mixed.
"""

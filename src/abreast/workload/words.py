"""Common words that, after a space, are one token each in the usual tokenizers."""

_TEXT = """
add age air all and any are art ask bad bar big bit box but buy can car cut day did end eye far
few fit for get got had has her him his hot how its job key law let log lot low man map may net
new not now off old one our out own pay per put red run saw say see set she six sum the too top
try two use was way who why yet you
able also area back base been best body book both call came card care case city code cold come
copy core cost dark data date deep does done door down draw drop each easy edge else even ever
face fact fall fast feel file find fine fire five flow food form four free from full game gave
give goal good half hand hard have head help here high hold home hope hour idea into item join
just keep kind know land last late lead left less life like line link list live load long look
lost made main make many mark mean mind mode more most move much must name near need next node
note once only open over page part pass past path plan play port post rate read real rest road
role room root rule safe said same save seem seen self send show side sign site size some soon
sort step stop such sure take talk task team tell term test text than that them then they this
time told took tool tree true turn type unit used user very view wait walk wall want week well
went were what when wide will with word work year
about above after again array block board break build cause check class clear close could count
cover early error event every field final first found frame front given great group house image
index input large later learn level light local major match might model never night often order
other paper place point power press print range right round scale short since small sound space
stand start state still store study table their there these thing think those three total under
until value water where which while white whole world would write
"""

WORDS = tuple(_TEXT.split())

"""Words that tell people's names from other labels. They are in lower case, with no accents."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


NAMES = _words("""
    aaron abdul adam agus ahmad ahmed aisha alan albert alex alexander ali alice amanda amina amir amit amy ana
    anderson andi andrea andreas andrew angela anil anita ann anna anne anthony antonio arif arjun ayu bambang
    barbara ben benjamin betty bob brenda brian bruno budi carl carlos carmen carol catherine charles chen chloe
    chris christine christopher claire claudia cynthia dan daniel dave david davis deborah dedi deepak dennis dewi
    diana diego dimas dmitri donald donna dorothy dwi edward eka eko elena elizabeth emily emma endang eric erin eva
    eve fajar fatima fernandez fernando fitri francesca francisco frank gabriel garcia gary george giovanni giulia
    giuseppe gonzalez gregory gupta hana hannah hans hassan heather helen hendra henry hernandez hidayat hiroshi
    hussein ian ibrahim igor indah ines ingrid irina isabel ivan ivanov jack jacob james jan jane janet jason javier
    jean jeffrey jennifer jessica jo joao joe johan john johnson joko jonathan jones jorge jose joseph joshua juan
    judy julia julie jurgen justin karen kate katherine kenji kenneth kevin khan kim kimberly klaus kowalski kumar
    kusuma kwame larry lars laura lee leila lena lestari li liam linda lisa liu lopez luca lucas lucia lucy luis
    manuel marco margaret maria marie mario marta martin martinez mary matthew maya mehmet mei melissa mia michael
    michelle miguel mike miller mohamed mohammed monika muhammad muller mustafa nadia nancy natalia natasha nguyen
    nicholas nicole nina noah nur okafor olga oliver olivia omar oscar pablo pamela patel patricia patrick paul
    paula pedro perez peter pierre piotr pooja pratama priya putri rachel rafael rahul raj ratna ravi rebecca
    ricardo richard rina rizky robert roberto rodriguez ronald rossi rudi ruth ryan sam samantha samuel sanchez
    sandra sanjay santoso saputra sara sarah sari sato schmidt scott sergei setiawan sharma sharon silva simon singh
    siregar siti smith sofia sophie sri stefan stephanie stephen steve steven susan suzuki sven tanaka taylor thomas
    thompson tim timothy tom tran ursula victor vladimir wahyu walter wang wayan wei wijaya william williams wilson
    wolfgang wong wu yang yuki yusuf zainab zhang zoe
""")
"""Common given names and surnames that are seldom anything else."""

THINGS = _words("""
    afb agency air airbase airfield airline airlines airpark airport airways arpt association avenue bandara bank
    beach branch cabang center centre city clinic college company corp corporation county department district field
    fld gmbh group harbor harbour heliport holdings hospital hotel inc institute international intl island islands
    kabupaten kota lake library llc ltd mall market ministry muni municipal museum office plant plc province pt
    regional republic rgnl river road saint san santa sao school seaplane service services shop st stadium state
    states station store terminal university warehouse
""")
"""Words in the names of places and organisations."""

LABELS = _words("""
    account accounts active admin africa america annual applicable approval approved asia assets auto awaiting
    business cancelled card care cash central class clerk closed complete completed consumer corporate cost credit
    current customer daily day debit degree delivered delivery deposit development direct director due early east
    eastern economy education electronics emea engineer equipment error estate europe expense expenses express
    failed fee fees finance financial first fixed food for fraud free full fund general goods grade health high hold
    home human in income insurance interest internal jawa kingdom large late level life limit loan loans long los
    low management manager marketing medical medium middle mobile monthly mortgage net new no non none normal north
    northern not of off on one online open operations order other out overdue pacific paid paper part partial
    partially past pay payable payment pending personal phone plan premium priority private product products
    progress public quarterly rate real receivable refund regular rejected rent resources retail returned revenue
    review risk sale sales same savings second self senior shipped shipping small south southern special sports
    standard started status stock supplies support system tax team technology term the third tier time to total
    trade transfer transit travel two type under united unknown value very wallet web weekly west western wire work
    year yes
""")
"""Words that are usual in categories, such as `Credit Card` or `On Hold`."""

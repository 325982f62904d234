"""Month, number, currency and unit words, in the form that `fold_text` returns.

For other languages, a date is parsed as its day and year, and an amount as a plain number.
"""

_MONTH_NAMES = (
    "january jan januar janvier enero janeiro gennaio januari stycznia ocak января يناير",
    "february feb februar fevrier febrero fevereiro febbraio februari lutego subat февраля فبراير",
    "march mar marz mars marzo marco maart marca mart марта مارس",
    "april apr avril abril aprile kwietnia nisan апреля أبريل",
    "may mai mayo maio maggio mei maja мая مايو",
    "june jun juni juin junio junho giugno czerwca haziran июня يونيو",
    "july jul juli juillet julio julho luglio lipca temmuz июля يوليو",
    "august aug aout agosto augustus sierpnia agustos августа أغسطس",
    "september sep sept septembre septiembre setembro settembre wrzesnia eylul сентября سبتمبر",
    "october oct oktober octobre octubre outubro ottobre pazdziernika ekim октября أكتوبر",
    "november nov novembre noviembre novembro listopada ноября نوفمبر",
    "december dec dezember decembre diciembre dezembro dicembre grudnia декабря ديسمبر",
)
MONTH_BY_NAME = {
    name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in names.split()
}

_NUMBER_WORDS = {
    1: "one first eins une uno",
    2: "two second both twice zwei deux dos",
    3: "three third drei trois tres",
    4: "four fourth vier quatre cuatro",
    5: "five fifth funf cinq cinco",
    6: "six sechs seis",
    7: "seven sieben siete",
    8: "eight acht huit ocho",
    9: "nine neun neuf nueve",
    10: "ten zehn dix diez",
    11: "eleven onze",
    12: "twelve dozen zwolf douze doce",
    13: "thirteen dreizehn treize trece",
    14: "fourteen fortnight vierzehn quatorze catorce",
    15: "fifteen funfzehn quinze quince",
    16: "sixteen sechzehn dieciseis",
    17: "seventeen siebzehn diecisiete",
    18: "eighteen achtzehn dieciocho",
    19: "nineteen neunzehn diecinueve",
    20: "twenty zwanzig vingt veinte",
    30: "thirty dreißig trente treinta",
    40: "forty vierzig quarante cuarenta",
    50: "fifty funfzig cinquante cincuenta",
    60: "sixty sechzig soixante sesenta",
    70: "seventy siebzig setenta",
    80: "eighty achtzig ochenta",
    90: "ninety neunzig noventa",
    100: "hundred hundert cien",
    1000: "thousand tausend mille",
}
NUMBER_WORDS = {number: names.split() for number, names in _NUMBER_WORDS.items()}

SCALE_BY_WORD = {
    **dict.fromkeys(("k", "thousand", "tausend", "mil", "тыс", "千", "천"), 1e3),
    **dict.fromkeys(("万", "萬", "만"), 1e4),
    **dict.fromkeys(("million", "millions", "millionen", "millones", "mio", "млн"), 1e6),
    **dict.fromkeys(("亿", "億", "억"), 1e8),
    **dict.fromkeys(("billion", "bn", "milliarden", "milliards", "mrd", "млрд"), 1e9),
}

CURRENCY_SIGNS = "$€£¥￥₹₩₽₪₺฿₫"
CURRENCY_REGEX = (
    "usd|eur|gbp|jpy|cny|chf|cad|aud|inr|brl|mxn|sek|nok|dkk|pln|dollars?|euros?|pounds|pesos"
    '|reais|yen|kr|zł|руб\\w*|ريال|درهم|دولار|جنيه|שקל\\w*|ש"ח|रुपये'
)
UNSPACED_CURRENCIES = "円|元|美元|块|원|บาท"
UNIT_REGEX = (
    "(?:business |working )?days?|hours?|minutes?|seconds?|weeks?|months?|years?|nights?|percent"
    "|(?:werk)?tagen?|stunden?|wochen?|monaten?|jahren?|jours?|heures?|semaines?|mois|ans"
    "|dias?|horas?|semanas?|meses|anos?|giorni|mesi|anni|dagen|дн\\w+|день|час\\w*|лет|года?"
    "|يوم\\S*|أيام|ימים|יום|दिनों|दिन|[kmc]?m|[km]?g|lbs?|ml|[kmgt]b|ms|miles?"
)
UNSPACED_UNITS = "%|日間|日|天|時間|小时|週間|周|个月|[かヶ]月|年|일|วัน"

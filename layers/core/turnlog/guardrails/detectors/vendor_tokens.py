"""Detects tokens by the formats that their issuers publish."""

import re

from turnlog.guardrails.engine.regex import Detector, build_pattern_detector
from turnlog.guardrails.heuristics.value_shapes import is_varied

# A token may also follow an escape, such as \n or %3D, whose last character is a letter or digit.
_LEFT_EDGE = r"(?:^|[^A-Za-z0-9]|\\[nrt]|%[0-9A-Fa-f]{2}|\\u00[0-9A-Fa-f]{2}|\[[0-9;]*m)"
# These have no distinctive prefix, and occur by chance inside base64.
_UNPREFIXED_VENDORS = ("azure", "crates", "facebook", "nuget", "square")
CHANCE_RULES = frozenset(f"{vendor} token" for vendor in _UNPREFIXED_VENDORS)
_BOUNDARY_BY_VENDOR = {
    # These cannot be the end of a word, so they need no left boundary.
    **dict.fromkeys(("anthropic", "digitalocean", "github", "gitlab", "slack", "stripe"), ""),
    **dict.fromkeys(_UNPREFIXED_VENDORS, r"(?:^|[^\w+/-]|\\[nrt])"),
}
_ALPHABET_MACROS = {
    "<a>": "[A-Za-z0-9]",
    "<u>": r"[\w-]",
    "<h>": "[0-9a-f]",
    "<b>": "[A-Za-z0-9+/=]",
}

# Publishable keys and checkout sessions.
_PUBLIC_PREFIXES = ("pk_live_", "pk_test_", "pk_prod_", "cs_live_", "cs_test_")

# Lengths are lower bounds, because issuers lengthen their tokens and logs truncate them.
_REGEX_BY_VENDOR = {
    "1password": r"ops_eyJ[\w+/=-]{30,}|A3-[A-Z0-9]{6}-[A-Z0-9-]{28,}",
    "adafruit": r"aio_<a>{28,}",
    "adobe": r"p8e-<u>{32,}",
    "age": r"AGE-SECRET-KEY-1[A-Z0-9]{40,}",
    "airtable": r"pat<a>{14}\.<h>{40,}",
    "alibaba": r"LTAI<a>{12,}",
    "anthropic": r"sk-ant-<u>{20,}",
    "apify": r"apify_(?:api|ui)_<a>{24,}",
    "artifactory": r"AKCp<a>{40,}|cmVmdGtu<a>{40,}",
    "atlassian": r"(?:AT[AC]TT3|BBDC-)[\w+/=-]{30,}|ATBB<a>{24,}",
    "aws": r"(?:AKIA|ASIA|ABIA|ACCA|A3T[A-Z0-9])[A-Z0-9]{16}\b|(?:IQoJb3JpZ2lu|FwoGZXIvYXdz"
    r"|FQoGZXIvYXdz)<b>{40,}"
    r"|ABSK<b>{40,}|bedrock-api-key-<b>{40,}|amzn\.mws\.[0-9a-f-]{36}|da2-[a-z0-9]{26}\b"
    r"|Atz[ar]\|[\w-]{40,}",
    "azure": r"[\w~.-]{3}\dQ~[\w~.-]{30,}|<a>{52}JQQJ99<a>{20,}={0,2}|<u>{30,}AzFu<u>{5,}={0,2}"
    r"|<b>{30,}\+(?:ASt|ASb|AEh|ACR)<b>{5,}|<b>{40,}(?:AzCa|ACDb|AzSe)<b>{5,}",
    "brevo": r"x(?:key|smtp)sib-<u>{40,}",
    "buildkite": r"bk(?:ua|a[ajr]|ct|p[st]|pat)_<u>{30,}",
    "cerebras": r"csk-<a>{32,}",
    "circleci": r"CCI(?:PAT|PRJ)_\w{30,}",
    "clickup": r"pk_\d{6,}_[A-Z0-9]{32}",
    "clojars": r"CLOJARS_<a>{40,}",
    "cloudflare": r"cf(?:k|ut|at)_<a>{32,}|v1\.0-<h>{24}-<h>{40,}",
    "cloudsmith": r"csa_<a>{36,}",
    "cockroachdb": r"CCDB1_\w{60,}",
    "contentful": r"CFPAT-<u>{30,}",
    "crates": r"cio<a>{32}\b",
    "databricks": r"d(?:api|ose)<h>{32}(?:-\d)?",
    "datastax": r"AstraCS:<a>{20,}(?::<h>{40,})?",
    "deno": r"dd[opw]_<a>{30,}",
    "dependency-track": r"odt_(?:<a>{8}_)?<a>{32,}",
    "devin": r"apk_(?:user_)?<b>{80,}|cog_[a-z2-7]{52}",
    "digitalocean": r"do[opr]_v1_<h>{40,}",
    "discord": r"[MNO]<u>{23,27}\.<u>{6}\.<u>{27,}",
    "docker": r"dckr_[po]at_<u>{20,}|SWMTKN-1-<u>{40,}|SWMKEY-1-<b>{40,}",
    "doppler": r"dp\.(?:pt|st|sa|ct|scim|audit|said)\.[\w.-]{30,}",
    "dropbox": r"sl\.(?:u\.)?<u>{60,}",
    "duffel": r"duffel_(?:live|test)_<u>{30,}",
    "dynatrace": r"dt0[a-z]\d\d\.<a>{8,}\.<a>{40,}",
    "e2b": r"e2b_<h>{32,}",
    "easypost": r"EZ[AT]K<a>{40,}",
    "elastic": r"essu_<u>{60,}={0,2}",
    "facebook": r"EAA[A-Za-z]<a>{60,}",
    "figma": r"fig[dpru]_[\w=-]{30,}",
    "firecrawl": r"fc-<h>{32}\b",
    "fireworks": r"fw_<a>{22,}",
    "flutterwave": r"FLWSECK(?:_TEST)?-<u>{12,}",
    "fly": r"fo1_<u>{30,}|fm[12][ar]?_[\w+/=-]{40,}",
    "frame io": r"fio-u-[\w=-]{60,}",
    "github": r"gh[pousr]_<a>{20}\w*|ghs_\d+_[\w.-]{30,}|github_pat_\w{22,}",
    "gitlab": r"gl(?:pat|ptt|rt|rtr|dt|cbt|ft|imt|oas|soat|agent|ffct|wt)-<u>{18,}"
    r"(?:\.\w{2}\.?\w{7,})?"
    r"|GR1348941<u>{20,}",
    "google": r"AIza<u>{30,}|ya29\.[\w.-]{20,}<u>|GOCSPX-<u>{20,}|1//0<u>{30,}|4/0A<u>{40,}"
    r"|AAAA<u>{7}:APA91b<u>{60,}|AQ\.Ab8<u>{30,}",
    "grafana": r"gl(?:c|sa)_[\w+/=]{30,}|eyJrIjoi<b>{40,}",
    "groq": r"gsk_<a>{32,}",
    "harness": r"[ps]at\.<u>{22}\.<a>{24}\.<a>{20,}",
    "hashicorp": r"hv[sbr]\.<u>{20,}|<a>{14}\.atlasv1\.<u>{40,}",
    "heroku": r"HRKU-<u>{30,}",
    "honeycomb": r"hc[a-z][im]k_<a>{40,}",
    "hubspot": r"pat-(?:na|eu|ap)\d-[0-9a-f-]{36}",
    "hugging face": r"(?:hf|api_org)_(?:oauth_)?<a>{30,}",
    "infracost": r"ico-<a>{32}\b",
    "jina": r"jina_<u>{40,}",
    "jwt": r"ey[JA]<u>{8,}={0,2}\.(?:<u>*={0,2}\.){0,3}<u>{8,}",
    "klaviyo": r"pk_(?:<a>{6}_)?<h>{34}\b",
    "langsmith": r"lsv2_(?:pt|sk)_\w{30,}|ls__<h>{32}",
    "launchdarkly": r"(?:api|sdk|mob)-<h>{8}-<h>{4}-4<h>{3}-<h>{4}-<h>{12}",
    "linear": r"lin_(?:api|oauth|wh)_<a>{30,}",
    "llamacloud": r"llx-<a>{40,}",
    "logfire": r"pylf_v\d+_<u>{30,}",
    "mailchimp": r"<h>{32}-us\d{1,2}\b",
    "mailersend": r"mlsn\.<a>{30,}",
    "mailgun": r"key-<a>{32}\b|<h>{32}-<h>{8}-<h>{8}\b",
    "mapbox": r"sk\.eyJ[\w.-]{30,}<u>",
    "maxmind": r"<a>{6}_<a>{29}_mmk",
    "mongodb": r"mdb_sa_sk_<u>{30,}",
    "neon": r"napi_<a>{40,}|npg_<a>{12,}",
    "netlify": r"nf[pcoub]_<a>{30,}",
    "new relic": r"NR(?:AK|AA|II|IQ|RA)-<u>{24,}|<a>{32,36}NRAL\b",
    "notion": r"(?:ntn|secret)_<a>{40,}",
    "npm": r"npm_<a>{30,}",
    "nuget": r"oy2[a-z0-9]{43}\b",
    "nvidia": r"nvapi-<u>{40,}",
    "octopus": r"API-[A-Z0-9]{26,}",
    "onesignal": r"os_v2_(?:app|org)_<a>{60,}",
    "openai": r"sk-<u>{20,}|sess-<a>{40}\b|ek_<h>{32,}",
    "openshift": r"sha256~<u>{40,}",
    "paseto": r"v[1-4]\.(?:local|public)\.<u>{40,}",
    "paypal": r"A21AA<u>{40,}|access_token\$(?:production|sandbox)\$\w+\$<h>{32}",
    "perplexity": r"pplx-<a>{40,}",
    "pinecone": r"pcsk_\w{40,}",
    "plaid": r"access-(?:sandbox|development|production)-[0-9a-f-]{36}",
    "planetscale": r"pscale_(?:tkn|pw|oauth)_[\w=.-]{30,}<u>",
    "polar": r"polar_[op]?at_<u>{30,}",
    "posthog": r"ph[xs]_<u>{30,}",
    "postman": r"PMA[KT]-<u>{26,}",
    "prefect": r"pn[ub]_<a>{32,}",
    "pulumi": r"pul-<h>{40}",
    "pypi": r"pypi-Ag<u>{30,}",
    "ramp": r"ramp_sec_<a>{40,}",
    "readme": r"rdme_<a>{60,}",
    "render": r"rnd_<a>{24,}",
    "replicate": r"r8_<u>{30,}",
    "resend": r"re_<a>{8}_<a>{20,}",
    "rootly": r"rootly_<h>{64}",
    "rubygems": r"rubygems_<h>{40,}",
    "runpod": r"rpa_<a>{40,}",
    "salesforce": r"00D<a>{12,15}![\w.-]{40,}|5Aep861[\w.=]{40,}",
    "scalingo": r"tk-us-<u>{48,}",
    "sendgrid": r"SG\.<u>{16,}\.<u>{16,}",
    "sentry": r"sntry[usai]_[\w+/=]{40,}",
    "shippo": r"shippo_(?:live|test)_<h>{30,}",
    "shopify": r"shp(?:at|ca|pa|ss|ua)_<a>{32,}",
    "slack": r"xox[adr]-[\w%+/=-]{24,}|xox[a-z](?:\.xox[a-z])?-\d<u>{14,}"
    r"|xapp-\d-<u>{20,}|xwfp-<u>{20,}",
    "sonar": r"sq[upa]_<h>{40}",
    "sourcegraph": r"sgp_\w{40,}|slk_<h>{64}",
    "square": r"sq0(?:atp|csp|csb)-<u>{22,}|EAAA<u>{60,}",
    "stripe": r"[sr]k_(?:live|test|prod)_<a>{16,}|whsec_<b>{24,}|(?:pi"
    r"|seti)_<a>{14,}_secret_<a>{16,}",
    "supabase": r"sbp_<u>{40,}|sb_secret_<u>{20,}",
    "tailscale": r"tskey-<u>{20,}",
    "tavily": r"tvly-<u>{24,}",
    "telegram": r"(?:bot)?\d{8,12}:AA<u>{30,}",
    "tencent": r"AKID<a>{32}\b",
    "together": r"tgp_v1_<u>{30,}",
    "turnlog": r"tlk_[0-9a-f]{64}",
    "twilio": r"SK[0-9a-fA-F]{32}\b",
    "twitter": r"A{21}[A-Za-z0-9]{4,}%[\w%]{50,}",
    "typeform": r"tfp_\w{40,}",
    "unkey": r"unkey_<a>{20,}",
    "val town": r"vtwn_<u>{20,}",
    "vercel": r"vc[pikar]_<u>{24,}|vercel_blob_rw_\w{30,}",
    "voiceflow": r"VF\.(?:[A-Z]{2}\.)?<h>{24}\.<a>{16,}",
    "voyage": r"pa-<u>{43}\b",
    "wandb": r"wandb_v1_\w{40,}",
    "woocommerce": r"c[ks]_<h>{40}\b",
    "xai": r"xai-\w{40,}",
    "yandex": r"AQVN<u>{35,}|y[0-3]_<u>{50,}",
    "zoho": r"1000\.<h>{32}\.<h>{32}",
    "zuplo": r"zpka_\w{40,}",
    # Many smaller issuers use Stripe's format, with the token type in the prefix.
    "prefixed": r"(?:\w{2,12}[_-])?(?:sk|pat|secret|apikey|api_key)[_-](?:[a-z]{2,8}[_-])?"
    r"<a>{24,}<u>*|[a-z]{2,12}_(?:live|test|prod|api|key|token)_<a>{24,}<u>*",
}

# Prefilter patterns for formats without a prefix: the part that ordinary text lacks.
_TRIGGER_BY_VENDOR = {
    "azure": r"\dQ~|JQQJ99|AzFu|\+(?:ASt|ASb|AEh|ACR)|AzCa|ACDb|AzSe",
    "discord": r"\.<u>{6}\.<u>{27}",
    "firecrawl": r"fc-<h>{13}",
    "hashicorp": r"hv[sbr]\.|\.atlasv1\.",
    "mailchimp": r"<h>-us\d",
    "mailgun": r"key-<a>{12}|-<h>{8}-<h>{8}",
    "maxmind": r"_mmk",
    "new relic": r"NR(?:A[KAL]|II|IQ|RA)",
    "prefixed": r"(?:sk|pat|secret|key|_live|_test|_prod|_api|_token)[_-](?:[a-z]+[_-])?<a>{16}",
    "telegram": r"\d:AA",
}


def _is_issued_token(token: str) -> bool:
    """Return whether `token` is random, unlike a documentation sample of x's or words."""
    if "xxxxxxxx" in token.lower() or token.startswith(_PUBLIC_PREFIXES):
        return False
    could_be_words = token.startswith(("sk-", "pa-")) or token.islower()
    return (
        not could_be_words or is_varied(token) or is_varied(token[-20:]) or _has_long_segment(token)
    )


def _has_long_segment(token: str) -> bool:
    return max(map(len, token.replace("_", "-").split("-"))) >= 20


def _expand_alphabets(shape: str) -> str:
    return re.sub("<[auhb]>", lambda abbreviation: _ALPHABET_MACROS[abbreviation[0]], shape)


def _relax_repeat_counts(shape: str) -> str:
    """Relax the long repeat counts in `shape`, because each position is a prefilter state."""
    return re.sub(r"\{\d\d+(?:,\d*)?\}", "{6,}", shape)


def build_vendor_detectors() -> list[Detector]:
    detectors = []
    for vendor, shape in _REGEX_BY_VENDOR.items():
        edge = _BOUNDARY_BY_VENDOR.get(vendor, _LEFT_EDGE)
        rule = vendor if vendor == "jwt" else f"{vendor} token"
        source = f"{edge}({_expand_alphabets(shape)})"
        trigger = _expand_alphabets(_TRIGGER_BY_VENDOR.get(vendor) or _relax_repeat_counts(shape))
        detectors.append(build_pattern_detector(rule, source, _is_issued_token, trigger=trigger))
    return detectors

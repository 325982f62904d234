"""Model-labelled secrets and non-secrets. Every credential is fake and generated from a seed."""

import base64
import json
import random
import string
import uuid
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

ALPHANUMERIC = string.ascii_letters + string.digits
LEAK_LENGTH = 8


@dataclass(frozen=True)
class SecretCase:
    payload: Any
    secret: str
    keep: str

    def is_handled(self, scrubbed: Any) -> bool:
        text = repr(scrubbed)
        starts = range(max(1, len(self.secret) - LEAK_LENGTH + 1))
        leaked = any(self.secret[start : start + LEAK_LENGTH] in text for start in starts)
        return not leaked and self.keep in text


def encode_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class FakeCredentials:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def generate_chars(self, length: int, alphabet: str = ALPHANUMERIC) -> str:
        return "".join(self.random.choices(alphabet, k=length))

    def generate_hex(self, length: int) -> str:
        return self.generate_chars(length, "0123456789abcdef")

    def generate_digits(self, length: int) -> str:
        return self.generate_chars(1, "123456789") + self.generate_chars(length - 1, string.digits)

    def generate_uuid(self) -> str:
        return str(uuid.UUID(bytes=self.random.randbytes(16), version=4))

    def generate_base64(self, size: int) -> str:
        return base64.b64encode(self.random.randbytes(size)).decode()

    def generate_password(self) -> str:
        return (
            self.generate_chars(5)
            + self.generate_chars(1, "!#*^$")
            + self.generate_digits(1)
            + self.generate_chars(8)
        )

    def generate_weak_password(self) -> str:
        return self.random.choice(
            ["Juniper", "tigerlily", "Winter", "copper"]
        ) + self.generate_digits(3)


# Each entry is a template with <S> for the secret, and the context that must be preserved.
PASSWORD_TEXTS = {
    "mysql": ("mysqldump -h db1 -u root -p<S> shop > shop.sql", "shop.sql"),
    "redis_cli": ("redis-cli -h cache -p 6379 -a '<S>' INFO memory", "6379"),
    "docker_login": ("docker login registry.test -u ci -p <S> && docker push app", "push app"),
    "sshpass": ('sshpass -p "<S>" ssh -p 2222 deploy@web1 uptime', "2222"),
    "wget": ("wget --user=ops --password=<S> https://files.test/a.tgz", "a.tgz"),
    "nested_shell": ("kubectl exec db-0 -- sh -c 'mysql -uroot -p<S> -e status'", "db-0"),
    "keytool": ("keytool -list -keystore app.jks -storepass <S> -v", "app.jks"),
    "openssl": ("openssl pkcs12 -export -out a.p12 -passout pass:<S> -in a.crt", "a.crt"),
    "az_login": ("az login --service-principal -u app1 -p <S> --tenant acme", "acme"),
    "java_property": ("java -Dspring.datasource.password=<S> -jar app.jar", "app.jar"),
    "helm": ("helm install pg --set auth.postgresPassword=<S>,replicas=2", "replicas=2"),
    "aws_configure": ("aws configure set aws_secret_access_key <S> --profile ci", "profile ci"),
    "powershell": ('$env:SQL_PWD = "<S>"; .\\migrate.ps1', "migrate.ps1"),
    "sql_create": ("CREATE USER 'app'@'%' IDENTIFIED BY '<S>';", "CREATE USER"),
    "sql_alter": ("ALTER ROLE app WITH LOGIN ENCRYPTED PASSWORD '<S>' VALID UNTIL x", "VALID"),
    "sql_insert": ("INSERT INTO users (email, password) VALUES ('a@b.test', '<S>')", "a@b.test"),
    "jdbc": ("jdbc:sqlserver://sql1:1433;user=sa;password=<S>;encrypt=true", "encrypt=true"),
    "oracle": ("jdbc:oracle:thin:scott/<S>@//ora1:1521/XE", "ora1:1521"),
    "libpq": ("host=pg1 dbname=shop user=app password=<S> sslmode=require", "sslmode=require"),
    "go_dsn": ("app:<S>@tcp(db1:3306)/shop?parseTime=true", "db1:3306"),
    "amqp": ("cannot connect to amqps://worker:<S>@mq.test:5671/jobs", "mq.test:5671"),
    "jaas": ('PlainLoginModule required username="svc" password="<S>";', "svc"),
    "yaml_block": ("smtp:\n  password: >-\n    <S>\n  port: 587\n", "port: 587"),
    "compose": ("environment:\n  - POSTGRES_PASSWORD=<S>\n  - TZ=UTC\n", "TZ=UTC"),
    "k8s_env": ("env:\n- name: DB_PASSWORD\n  value: <S>\n- name: MODE\n  value: fast", "fast"),
    "toml": ('[db]\nuser = "app"\npass = "<S>"\npool = 4', "pool = 4"),
    "hcl": ('resource "db" "a" {\n  master_password = "<S>"\n  port = 5432\n}', "5432"),
    "xml_setting": ('<add key="SmtpPassword" value="<S>" /><add key="Port" value="25"/>', "25"),
    "netrc": ("machine api.test\n  login maria\n  password <S>\n", "maria"),
    "pgpass": ("pg1.test:5432:shop:app:<S>\n", "pg1.test"),
    "redis_conf": ("port 6379\nrequirepass <S>\nmaxmemory 1gb", "maxmemory"),
    "php_define": ("define( 'DB_PASSWORD', '<S>' );", "DB_PASSWORD"),
    "ruby_hash": ('{:user=>"app", :password=>"<S>", :pool=>5}', "pool"),
    "go_struct": ("config={Host:db1 User:app Password:<S> Port:5432}", "Port:5432"),
    "java_to_string": ("DbConfig[url=db1, username=app, password=<S>, pool=8]", "pool=8"),
    "smtp_login": ('server.login("bot@acme.test", "<S>")', "bot@acme.test"),
    "requests_auth": ("requests.get(url, auth=('maria', '<S>'), timeout=5)", "timeout=5"),
    "playwright": ("await page.fill('#password', '<S>'); await page.click('#go')", "#go"),
    "selenium": ('driver.find_element(By.ID, "password").send_keys("<S>")', "find_element"),
    "csv": ("id,email,password,plan\n7,a@b.test,<S>,growth\n", "growth"),
    "markdown": ("| Host | User | Password |\n|---|---|---|\n| db1 | app | <S> |\n", "db1"),
    "bold_label": ("- **Username:** maria\n- **Temporary password:** `<S>`\n", "maria"),
    "german": ("Mein Passwort lautet <S>, aber es geht nicht.", "geht nicht"),
    "spanish": ("Hola, la contraseña de mi cuenta es <S> y no funciona", "no funciona"),
    "french": ("Voici mon mot de passe : <S> merci", "merci"),
    "japanese": ("パスワードは<S>です。", "です"),
    "russian": ("мой пароль <S>, помогите", "помогите"),
    "changed_to": ("I changed the wifi password to <S> last night.", "last night"),
    "slash_login": ("You can log in with admin / <S> on staging.", "on staging"),
    "escaped_log": ('level=info body="{\\"user\\":\\"maria\\",\\"pwd\\":\\"<S>\\"}"', "maria"),
    "graphql": ('mutation { login(email: "a@b.test", password: "<S>") { id } }', "a@b.test"),
    "diff": ("-db.password=${OLD}\n+db.password=<S>\n db.pool=4", "db.pool=4"),
}
TOKEN_TEXTS = {
    "npmrc": ("//registry.npmjs.org/:_authToken=<S>\nfund=false", "fund=false"),
    "git_remote": ("git clone https://<S>@git.test/acme/app.git", "acme/app.git"),
    "gitlab_header": ("curl --header 'PRIVATE-TOKEN: <S>' https://git.test/api", "git.test"),
    "apim_header": ("Ocp-Apim-Subscription-Key: <S>\r\nAccept: */*", "Accept"),
    "oauth_form": ("grant_type=refresh_token&refresh_token=<S>&client_id=web", "client_id=web"),
    "oauth_code": ("GET /callback?code=<S>&lang=en 302", "lang=en"),
    "fragment": ("https://app.test/#access_token=<S>&expires_in=60", "expires_in=60"),
    "encoded_redirect": ("/go?next=https%3A%2F%2Fa.test%2F%3Fapi_key%3D<S>%26p%3D2", "a.test"),
    "weather_appid": ("https://api.openweathermap.org/data/2.5/weather?q=Oslo&appid=<S>", "Oslo"),
    "discord_webhook": ("https://discord.com/api/webhooks/1122334455667788990/<S>", "discord"),
    "otpauth": ("otpauth://totp/Acme:maria?secret=<S>&issuer=Acme", "issuer=Acme"),
    "kubeconfig": ("users:\n- name: ci\n  user:\n    client-key-data: <S>\n", "name: ci"),
    "kubectl": ("kubectl --token <S> get pods -n shop", "get pods"),
    "typescript": ("const apiKey: string = '<S>';", "apiKey"),
    "js_fallback": ("const key = process.env.MAPS_KEY || '<S>';", "MAPS_KEY"),
    "csharp_header": ('client.DefaultRequestHeaders.Add("X-Auth-Token", "<S>");', "X-Auth"),
    "go_header_map": ("map[Accept:[text/html] X-Api-Key:[<S>]]", "text/html"),
    "dockerfile": ("FROM python:3.12\nENV SERVICE_TOKEN <S>\nRUN make", "RUN make"),
    "suffix_name": ("API_KEY_BILLING=<S>\nREGION=eu", "REGION=eu"),
    "upstream_error": ("Incorrect API key provided: <S>. See the docs.", "See the docs"),
    "spoken_key": ("here's the api key for staging: <S> thanks", "thanks"),
    "wireguard": ("[Interface]\nPrivateKey = <S>=\nListenPort = 51820", "51820"),
}


def _build_structured_cases(fake: FakeCredentials) -> dict[str, SecretCase]:
    word, token = fake.generate_password(), fake.generate_chars(36)
    login, number = encode_base64(f"ci:{word}"), fake.generate_digits(6)
    manifest = (
        f"apiVersion: v1\ndata:\n  url: "
        f"{encode_base64(token)}\nkind: Secret\nmetadata:\n  name: shop"
    )
    hashed = f"$2y$10${fake.generate_chars(53)}"
    cookie = {"name": "_shop", "value": token, "domain": "shop.test", "httpOnly": True}
    phrase = "-".join(fake.generate_chars(6, string.ascii_lowercase) for _ in range(3))
    return {
        "js_phrase": SecretCase(
            f"sign(process.env.JWT_SECRET || '{phrase}')", phrase, "JWT_SECRET"
        ),
        "getenv_phrase": SecretCase(f'os.getenv("DB_PASSWORD", "{phrase}")', phrase, "DB_PASSWORD"),
        "labelled_input": SecretCase(
            {"input.name": "password", "input.value": word}, word, "password"
        ),
        "otel_header": SecretCase(
            {"http.request.header.x-api-key": [token], "n": "GET"}, token, "GET"
        ),
        "argv": SecretCase(
            {"process.command_args": ["mysql", "-u", "app", f"-p{word}"]}, word, "app"
        ),
        "argv_flag": SecretCase(
            json.dumps(["deploy", "--api-key", token, "--wait"]), token, "--wait"
        ),
        "docker_auths": SecretCase({"auths": {"ghcr.io": {"auth": login}}}, login, "ghcr.io"),
        "k8s_secret": SecretCase(
            {"kind": "Secret", "data": {"url": encode_base64(token)}}, encode_base64(token), "url"
        ),
        "k8s_manifest": SecretCase(manifest, encode_base64(token), "name: shop"),
        "jwk": SecretCase(json.dumps({"kty": "EC", "crv": "P-256", "d": token}), token, "P-256"),
        "ssm": SecretCase({"Name": "/a/db", "Type": "SecureString", "Value": word}, word, "/a/db"),
        "secrets_manager": SecretCase({"Name": "shop", "SecretString": word}, word, "shop"),
        "browser_cookie": SecretCase({"cookies": [cookie]}, token, "shop.test"),
        "byte_headers": SecretCase([(b"x-api-key", token.encode()), (b"host", b"a1")], token, "a1"),
        "query_rows": SecretCase({"columns": ["id", "pwd"], "rows": [["u7", word]]}, word, "u7"),
        "row_objects": SecretCase(repr([{"user": "u7", "pw": word}]), word, "u7"),
        "htpasswd": SecretCase(f"maria:{hashed}\n", hashed, "maria"),
        "base64_env": SecretCase(
            {"user_data": encode_base64(f"DB_PASSWORD={word}\n"), "z": "eu"}, "REJfUEFT", "eu"
        ),
        "otp": SecretCase({"otp": number, "user": "maria"}, number, "maria"),
        "echo_in_url": SecretCase([{"pwd": word}, f"/a?p={quote(word)}&b=2"], word[6:], "b=2"),
        "echo_in_key": SecretCase([{"token": token}, {"hits": {token: 3}}], token, "hits"),
        "vault_kv": SecretCase({"secrets": {"stripe": token, "mode": "live"}}, token, "live"),
    }


def _build_vendor_tokens(fake: FakeCredentials) -> dict[str, str]:
    return {
        "digitalocean": f"dop_v1_{fake.generate_hex(64)}",
        "databricks": f"dapi{fake.generate_hex(32)}",
        "vault": f"hvs.{fake.generate_chars(90)}",
        "telegram": f"{fake.generate_digits(10)}:AA{fake.generate_chars(33)}",
        "openrouter": f"sk-or-v1-{fake.generate_hex(64)}",
        "elevenlabs": f"sk_{fake.generate_hex(48)}",
        "voyage": f"pa-{fake.generate_chars(43)}",
        "e2b": f"e2b_{fake.generate_hex(40)}",
        "runpod": f"rpa_{fake.generate_chars(46)}",
        "pypi": f"pypi-AgEIcHlwaS5vcmc{fake.generate_chars(70)}",
        "tailscale": f"tskey-auth-{fake.generate_chars(12)}-{fake.generate_chars(32)}",
        "entra": f"{fake.generate_chars(3)}8Q~{fake.generate_chars(34)}",
        "square": f"EAAA{fake.generate_chars(60)}",
        "square_url_safe": (
            f"EAAA{fake.generate_chars(20)}-{fake.generate_chars(19)}_{fake.generate_chars(19)}"
        ),
        "logfire_with_org": f"pylf_v2_eu_{fake.generate_uuid()}_{fake.generate_chars(44)}",
        "vercel": f"vcp_{fake.generate_chars(10)}-{fake.generate_chars(45)}",
        "slack_cookie": f"xoxd-{quote(fake.generate_base64(90), safe='')}",
        "openai_ephemeral": f"ek_{fake.generate_hex(32)}",
        "clickup": f"pk_{fake.generate_digits(8)}_{fake.generate_chars(32).upper()}",
        "zoho": f"1000.{fake.generate_hex(32)}.{fake.generate_hex(32)}",
        "maxmind": f"{fake.generate_chars(6)}_{fake.generate_chars(29)}_mmk",
        "paseto": f"v4.local.{fake.generate_chars(120)}",
    }


def build_secret_cases(seed: int) -> dict[str, SecretCase]:
    fake = FakeCredentials(seed)
    cases = _build_structured_cases(fake)
    for name, (template, keep) in (PASSWORD_TEXTS | TOKEN_TEXTS).items():
        generators = [fake.generate_password, fake.generate_weak_password]
        if name in TOKEN_TEXTS:
            generators = [lambda: fake.generate_chars(40), lambda: fake.generate_hex(32)]
        secret = fake.random.choice(generators)()
        cases[name] = SecretCase(template.replace("<S>", secret), secret, keep)
    for name, token in _build_vendor_tokens(fake).items():
        cases[name] = SecretCase(f"retrying\n{token} was refused", token[-16:], "was refused")
    return cases


def build_negative_cases(seed: int) -> dict[str, Any]:
    fake = FakeCredentials(seed)
    schema = {"password": {"type": "string", "description": "Account login", "minLength": 12}}
    return {
        "schema": json.dumps({"properties": schema, "required": ["password", "otp"]}),
        "validation": {"errors": {"password": ["This field is required."]}},
        "logprobs": {"token": " refund_2024", "logprob": -0.02},
        "usage": {"gen_ai.usage.input_tokens": 1_204_331, "llm.token_count.prompt": 812},
        "ids": {
            "session.id": fake.generate_hex(32),
            "gen_ai.tool.call.id": f"call_{fake.generate_chars(24)}",
        },
        "thinking": {"type": "thinking", "signature": fake.generate_base64(120)},
        "s3_key": {"Bucket": "logs", "Key": f"2026/03/{fake.generate_uuid()}.json.gz"},
        "cache_key": {"cache_key": fake.generate_hex(40), "key": f"user:{fake.generate_uuid()}"},
        "kms": {
            "KeyId": f"arn:aws:kms:eu-west-1:{fake.generate_digits(12)}:key/{fake.generate_uuid()}"
        },
        "public_key": {
            "public_key": f"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5{fake.generate_base64(36)} ci"
        },
        "public_jwk": {
            "kty": "RSA",
            "kid": fake.generate_hex(16),
            "n": fake.generate_chars(200),
            "e": "AQAB",
        },
        "publishable": f"Stripe('pk_live_{fake.generate_chars(40)}')",
        "cursor": {
            "endCursor": encode_base64(f"cursor:v2:{fake.generate_hex(12)}"),
            "pageToken": fake.generate_chars(40),
        },
        "crypto_token": {"token": "USDC", "token_address": f"0x{fake.generate_hex(40)}"},
        "test_report": "tests: pass=128 fail=0\nPASS src/auth/login.test.ts\nPASS: TestLogin2",
        "working_directory": "PWD=/home/maria/app\nOLDPWD=/srv\nSSH_AUTH_SOCK=/tmp/ssh-a1/agent.7",
        "signature_code": "def login(user: str, password: str, token: Optional[str] = None): ...",
        "passing_on": "client = Client(api_key=settings.api_key, password=db_password)",
        "js_code": "const token = await getToken(user);\nif (password === confirm) save();",
        "prompting": 'password = input("Password: ")\nname = input("Name: ")',
        "actions": "env:\n  NPM_TOKEN: ${{ secrets.NPM_TOKEN }}\n  CI: true",
        "secret_ref": "secretKeyRef:\n  name: db-credentials\n  key: password\n",
        "placeholder": 'export OPENAI_API_KEY="your-api-key-here"  # or sk-...',
        "masked": "postgres://app:****@db1/shop password=********",
        "ports": "docker run -p 8080:80 -u 1000:1000 nginx && mkdir -p out && ssh -p 22 web1",
        "mysql_prompt": "mysql -u root -p shop_2024",
        "password_stdin": "cat key.txt | docker login -u ci --password-stdin registry.test",
        "auth_failed": 'FATAL: password authentication failed for user "app_user1"',
        "using_password": "Access denied for user 'app'@'10.0.0.4' (using password: YES)",
        "policy": "Your password must be 12 characters long. Passwords are hashed with SHA-256.",
        "reset_mail": "A password reset link was sent to maria2@acme.test at 10:42.",
        "syntax_error": "SyntaxError: Unexpected token: identifier at line 4",
        "key_error": f"KeyError: 'customer_id' in request {fake.generate_uuid()}",
        "boarding": {"boarding_pass": "BA2490-14C", "pass_rate": 0.93, "compass": "NNE"},
        "timestamp": {"password_last_changed": "2026-01-02T10:00:00Z"},
        "recipe": "The secret is browning the butter. Cookie: chocolate chip, 12 per tray.",
        "lock_file": f'"integrity": "sha512-{fake.generate_base64(64)}"',
        "fetch_options": "fetch(url, {credentials: 'include', headers: {Authorization: auth}})",
        "secret_id": "aws secretsmanager get-secret-value --secret-id prod/db-2024",
        "token_endpoint": {"token_endpoint": "https://id.test/oauth2/token", "auth": "oauth2"},
        "secret_arn": (
            f"arn:aws:secretsmanager:eu-west-1:{fake.generate_digits(12)}:secret:prod/db-a1B2c3"
        ),
        "model_field": "password = models.CharField(max_length=128)\npwd = Column(String(64))",
        "versions": '"jsonwebtoken": "^9.0.2",\n"csrf-token": "10.2.11"',
        "imports": "import os, secrets, sys\nx, y, z = 1\nfrom a import token",
    }

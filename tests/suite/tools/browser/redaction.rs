//! Code on a page stays, and the secrets in it do not.

use haltable::ExecuteContext;
use haltable_tools::browser::{Browser, FakeBrowser, Observation, Policy};

const CODE: &str = r#"const token = await getToken();
const token = localStorage.getItem("token");
let secret = new Uint8Array(32);
const apiKey = process.env.API_KEY;
const password = form.elements.pass.value;
const token = (await login()).token;
let token = client.fetch_token().await?;
let token = Token::new();
Token::Ident(name) | Token::Comma => {}
token := r.Header.Get("Authorization")
password: string
function login(user: string, password: string): void {
  password: String,
  token: Option<String>,
  token: CancellationToken,
  password: z.string().min(8),
  apiKey: apiKey,
def connect(password: str, token: Optional[str] = None):
api_key = os.environ["KEY"]
api_key = os.getenv('KEY')
secret = base64.b64decode(encoded)
token = secrets.token_hex(16)
token = tokens[0]
token = response.json()["access_token"]
token = access_token
password = input("Password: ") or getpass("Again")
self.password = password
password = getpass()
password = os.environ.get(name)
password: process.env.DB_PASSWORD
password: $PASSWORD
client = Client(api_key=api_key, password=db_password)
connect({ user, password: userInput })
$token = $this->fetch();
$password = $_POST['password'];
if (token == null || token === undefined || token==other) token = null;
tokens.map(token => token.text)
headers: { Authorization: `Bearer ${token}` }
const token = `Bearer ${session.accessToken}`;
fetch(`/api?token=${token}`)
url = "/api?token=" + token + "&page=1"
curl -H "Authorization: Bearer YOUR_ACCESS_TOKEN"
export API_KEY="$OPENAI_API_KEY"
TOKEN=$(cat token.txt)
token: ${{ secrets.GITHUB_TOKEN }}
password: "{{ vault_password }}"
api_key: "<your key>"
api_key = "your-api-key-here"
postgres://app:${DB_PASSWORD}@db/app
id-token: write
Password: ********
The secret: always preheat the oven"#;

/// The secret of each line is between `«` and `»`.
const SECRETS: &str = r#"password: «hunter2»
password = «swordfish»
Password: «CorrectHorseBattery»
password: «john.smith»
Log in with password: «swordfish» and then change it
password=«Summer(2030)»
password: «p4ss(word)»
password: «$ecret»
password: «hunter(two)»
password = «Summer(2030)»
Password: «CorrectHorse(99)»
password: «tiger[lily]»
password: «Blue::Sky»
password: «data.base»
password: «my.secret»
password: «skeletonKey»
password: «int[3rnal]»
password: «$UPERMAN»
password = "«{Winter2030}»"
user: ann, password: «Blue.Sky», role: admin
Log in as ann (password: «correct_horse»)
Password = «Correct_Horse»;
postgres://app:«$UPERMAN»@db/app
password: «=Xy7kLq»
Server=db;Password=«correctHorse»;
Password = «swordfish»;
SECRET_KEY=«super_secret_key»
POSTGRES_PASSWORD=«mysecretpassword»
DB_PASSWORD=${DB_PASSWORD:-«hunter2»}
token=«abcDEFghiJKL»
  token: «Zq81xLm40Pw7Rt2Vb9Kd»,
const token = "«getToken()»";
const password = `«open sesame»`;
password = "«string»"
password: str = "«open sesame»"
const password: string = '«open sesame»';
secret := "«open sesame»"
secret_key = b"«open sesame»"
token = login(password="«open sesame»")
input("Password: "); token = "«open sesame»"
const token = await login("«sk-proj-Zq81xLm40Pw7Rt2Vb9Kd»");
Authorization: Bearer «Zq81xLm40Pw7Rt2Vb9Kd»
postgres://app:«hunter2»@db/app"#;

async fn as_read(text: &str) -> String {
    let driver = FakeBrowser::new().page("https://a.test/", Observation::new(text));
    let browser = Browser::new(driver, Policy::builder().allow("a.test").build().unwrap());
    browser.inspect("https://a.test/", &ExecuteContext::default()).await.value.unwrap().text
}

#[tokio::test]
async fn code_and_placeholders_are_left_as_they_are() {
    let read = as_read(CODE).await;
    let changed: Vec<_> = read.lines().filter(|line| line.contains("[redacted]")).collect();
    assert!(read == CODE, "{changed:#?}");
}

#[tokio::test]
async fn a_secret_is_redacted_even_if_it_resembles_code_or_lies_in_it() {
    let mut leaked = Vec::new();
    for line in SECRETS.lines() {
        let secret = line.split(['«', '»']).nth(1).unwrap();
        let read = as_read(&line.replace(['«', '»'], "")).await;
        if read.contains(secret) {
            leaked.push(read);
        }
    }
    assert_eq!(leaked, [""; 0]);
}

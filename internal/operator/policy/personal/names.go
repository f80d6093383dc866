package personal

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/selectgate/selectgate/internal/upstream"
)

// terms are the words that name each kind, without accents or separators.
var terms = byTerm(map[Kind]string{
	Email: `email emails mail emailaddress mailaddress emailaddr emailadresse mailadresse courriel correo correoelectronico epost
		sahkoposti почта 邮箱 邮件 メール 이메일`,
	Phone: `phone telephone tel mobile cell cellphone fax msisdn whatsapp telefon telefono telefone telefoon handy portable movil celular
		cellulare mobil puhelin телефон 电话 手机 電話 전화`,
	Card: `cardnumber cardno cardnum creditcard debitcard ccnumber ccnum ccn pan cvv cvc kreditkarte kartennummer cartebancaire numerocarte
		tarjeta cartao 卡号`,
	IBAN: `iban bankaccount accountnumber accountno acctno routingnumber kontonummer bankverbindung rib rekeningnummer cuentabancaria clabe 银行账号`,
	NationalID: `ssn socialsecurity nationalid nationalinsurance nino taxid taxpayerid taxnumber tin passport driverslicense driverlicense
		drivinglicence idcard steuerid ausweis reisepass sozialversicherung secu nir passeport dni nie nif curp pasaporte cpf codicefiscale
		bsn pesel personnummer aadhaar паспорт снилс инн 身份证 マイナンバー 주민등록`,
	Address: `address addr street postcode postalcode zip zipcode adresse adres anschrift strasse plz postleitzahl rue codepostal direccion
		domicilio calle codigopostal endereco cep indirizzo straat адрес 地址 住所 주소`,
	BirthDate: `dob birth birthdate birthday dateofbirth born geburtsdatum geburtstag naissance nacimiento nascimento nascita geboortedatum
		urodzenia рождения 出生 生日 生年月日 생년월일`,
	Password: `password passwd pwd pass passphrase passcode pin passwort kennwort motdepasse mdp contrasena senha wachtwoord haslo пароль
		密码 パスワード 비밀번호`,
	Secret: `secret token apikey accesskey secretkey privatekey signingkey encryptionkey sessionkey credential credentials totp otp jwt 密钥`,
	Name: `firstname lastname fullname middlename givenname familyname surname forename maidenname cardholder vorname nachname familienname
		prenom nomdefamille apellido apellidos sobrenome cognome voornaam achternaam nazwisko фамилия 姓名 氏名`,
	IP: `ip ipaddress ipaddr remoteaddr ipv`,
})

// aboutBefore and aboutAfter make a name speak of something else than the data, as in has_phone and email_type.
var (
	aboutBefore = strings.Fields(`is has max min num total count use allow require show mac memory bus web url`)
	aboutAfter  = strings.Fields(`id type kind format count size length rate status state flag verified confirmed valid enabled required
		sent at on changed updated expires expiry ttl source template subject server provider domain brand model policy opt method
		algorithm version limit usage country name`)
)

// byTerm turns lists of terms, with spaces between them, into a map from each term to its list's kind.
func byTerm(lists map[Kind]string) map[string]Kind {
	kindOf := map[string]Kind{}
	for kind, list := range lists {
		for term := range strings.FieldsSeq(list) {
			kindOf[fold(term)] = kind
		}
	}
	return kindOf
}

var plainLetters = strings.NewReplacer("ß", "ss", "ł", "l")

// fold writes a word in lower case, without accents.
func fold(word string) string {
	return norm.NFC.String(strings.Map(func(r rune) rune {
		if '\u0300' <= r && r <= '\u036f' {
			return -1
		}
		return r
	}, norm.NFD.String(plainLetters.Replace(strings.ToLower(word)))))
}

var (
	wordStart = regexp.MustCompile(`(\p{Ll})(\p{Lu})|(\p{Lu})(\p{Lu}\p{Ll})`)
	// numberEnding is what compounds such as phonenumber and telefonnummer end with.
	numberEnding = regexp.MustCompile(`(number|nummer|num|nr|no|hash)$`)
)

func wordsOf(name string) []string {
	return strings.FieldsFunc(fold(wordStart.ReplaceAllString(name, "$1$3 $2$4")), func(r rune) bool { return !unicode.IsLetter(r) })
}

// longestTerm is the most words that a term can be written in, as in date_of_birth.
const longestTerm = 3

// byName returns the kind that a column's name speaks of, if its type can hold that.
func byName(column upstream.ListedColumn) Kind {
	words := wordsOf(column.Name)
	for length := longestTerm; length > 0; length-- {
		// From the end, since the last word is the one that says what a thing is.
		for start := len(words) - length; start >= 0; start-- {
			kind := termIn(words[start : start+length])
			if kind == "" {
				continue
			}
			if overlap(words[:start], aboutBefore) || overlap(words[start+length:], aboutAfter) || !fits(kind, column.Type) {
				return ""
			}
			return kind
		}
	}
	return ""
}

// minCompound is the length from which a term also counts at the end of a longer word, as in lieferadresse.
const minCompound = 6

func termIn(words []string) Kind {
	joined := strings.Join(words, "")
	if kind := terms[joined]; kind != "" || len(words) > 1 {
		return kind
	}
	if kind := terms[numberEnding.ReplaceAllString(joined, "")]; kind != "" {
		return kind
	}
	letters := []rune(joined)
	unspaced := unicode.In(letters[0], unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul)
	for start := range letters {
		for end := len(letters); end > start; end-- {
			if kind := terms[string(letters[start:end])]; kind != "" && (unspaced || end == len(letters) && end-start >= minCompound) {
				return kind
			}
		}
	}
	return ""
}

func overlap(words, list []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(list, word) })
}

func fits(kind Kind, family upstream.ColumnType) bool {
	switch family {
	case upstream.BooleanType:
		return false
	case upstream.DateType:
		return kind == BirthDate
	case upstream.NumberType:
		return kind == Phone || kind == Card || kind == IBAN || kind == NationalID
	default:
		return true
	}
}

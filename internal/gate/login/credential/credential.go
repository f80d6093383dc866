// Package credential makes passwords and checks them against hashes, for both wire protocols.
//
// A Hash never yields its password, and is not enough to log in with. MySQL's protocols need
// verifiers that are fast and unsalted, so a stolen Hash of a weak password can be guessed offline;
// those that Generate makes cannot. Every check takes the same time whatever the secret.
package credential

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"

	"github.com/xdg-go/scram"
	"github.com/xdg-go/stringprep"
)

const (
	prefix = "sg1_"
	// iterations is PostgreSQL's own default. It is the same for every Hash, or a client could
	// tell real users from decoys by it.
	iterations = 4096
)

// A Salt is the public part of a Hash: SCRAM shows it to anyone who names the user.
type Salt [16]byte

// A Hash verifies one password. The zero Hash accepts none.
type Hash struct {
	// In an unexported field fmt cannot call Format. It may then follow one pointer, but never two.
	v **verifiers
}

type verifiers struct {
	salt                 Salt
	storedKey, serverKey [sha256.Size]byte // SCRAM-SHA-256
	sha2                 [sha256.Size]byte // SHA256(SHA256(password))
	native               [sha1.Size]byte   // SHA1(SHA1(password))
}

// fields lists the parts in the order of the encoding.
func (v *verifiers) fields() [][]byte {
	return [][]byte{v.salt[:], v.storedKey[:], v.serverKey[:], v.sha2[:], v.native[:]}
}

// Generate returns a password of 130 random bits that needs no quoting in a URL, a shell or YAML.
func Generate() string { return "sg" + strings.ToLower(rand.Text()) }

// New hashes a password with a random salt.
func New(password string) Hash {
	var salt Salt
	rand.Read(salt[:])
	return NewSalted(password, salt)
}

// NewSalted hashes a password with the given salt.
func NewSalted(password string, salt Salt) Hash {
	// As PostgreSQL and libpq do, take the raw bytes of a password that SASLprep cannot handle.
	prepared, err := stringprep.SASLprep.Prepare(password)
	if err != nil || prepared == "" {
		prepared = password
	}
	salted, err := pbkdf2.Key(sha256.New, prepared, salt[:], iterations, sha256.Size)
	if err != nil {
		panic(err) // only for lengths, which are constants here
	}
	once2, once1 := sha256.Sum256([]byte(password)), sha1Sum([]byte(password))
	v := &verifiers{
		salt:      salt,
		storedKey: sha256.Sum256(mac(salted, "Client Key")),
		serverKey: [sha256.Size]byte(mac(salted, "Server Key")),
		sha2:      sha256.Sum256(once2[:]),
		native:    sha1Sum(once1[:]),
	}
	return Hash{&v}
}

// Decoy returns a Hash with the given salt that no password matches.
func Decoy(salt Salt) Hash {
	v := new(verifiers)
	for _, field := range v.fields() {
		rand.Read(field)
	}
	v.salt = salt
	return Hash{&v}
}

// Parse reads what Encode wrote. Its errors never repeat the text, which may be a misplaced password.
func Parse(text string) (Hash, error) {
	encoded, ok := strings.CutPrefix(strings.TrimSpace(text), prefix)
	if !ok {
		return Hash{}, errors.New("not a password hash of this version, which starts with " + prefix + "; make one with `selectgate agent add`")
	}
	encoded, _, _ = strings.Cut(encoded, ".")
	raw, _ := base64.RawURLEncoding.DecodeString(encoded) // whatever is wrong, the comparison below fails
	h := Hash{new(new(verifiers))}
	for _, field := range h.verifiers().fields() {
		raw = raw[copy(field, raw):]
	}
	if h.Encode() != strings.TrimSpace(text) {
		return Hash{}, errors.New("the password hash is cut short or altered; copy it whole, or make a new one with `selectgate agent add`")
	}
	return h, nil
}

// Encode returns the Hash as one word that YAML takes unquoted. It ends in a checksum, so that a
// slip in copying it is a clear error and not a login that fails on one protocol only.
func (h Hash) Encode() string {
	if h.v == nil {
		return ""
	}
	raw := slices.Concat(h.verifiers().fields()...)
	return fmt.Sprintf("%s%s.%08x", prefix, base64.RawURLEncoding.EncodeToString(raw), crc32.ChecksumIEEE(raw))
}

// Format hides the Hash from every fmt verb.
func (Hash) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[hidden]") }

// Salt returns the salt.
func (h Hash) Salt() Salt { return h.verifiers().salt }

// Fingerprint identifies the password, whatever its salt, to someone who holds key.
func (h Hash) Fingerprint(key []byte) string {
	return base64.RawURLEncoding.EncodeToString(mac(key, string(h.verifiers().sha2[:])))
}

// SCRAM returns what a SCRAM-SHA-256 server needs.
func (h Hash) SCRAM() scram.StoredCredentials {
	v := *h.verifiers()
	return scram.StoredCredentials{
		KeyFactors: scram.KeyFactors{Salt: string(v.salt[:]), Iters: iterations},
		StoredKey:  v.storedKey[:],
		ServerKey:  v.serverKey[:],
	}
}

// CheckNative checks a client's mysql_native_password response to the 20-byte scramble.
func (h Hash) CheckNative(scramble, response []byte) bool {
	stored := h.verifiers().native[:]
	once := sha1Sum(slices.Concat(scramble, stored))
	subtle.XORBytes(once[:], once[:], response)
	twice := sha1Sum(once[:])
	return len(response) == len(once) && hmac.Equal(twice[:], stored)
}

// CheckSHA2 checks a client's caching_sha2_password response to the 20-byte scramble.
func (h Hash) CheckSHA2(scramble, response []byte) bool {
	stored := h.verifiers().sha2[:]
	once := sha256.Sum256(slices.Concat(stored, scramble))
	subtle.XORBytes(once[:], once[:], response)
	twice := sha256.Sum256(once[:])
	return len(response) == len(once) && hmac.Equal(twice[:], stored)
}

// CheckPassword checks a password that the client sent as it is.
func (h Hash) CheckPassword(password string) bool {
	once := sha256.Sum256([]byte(password))
	twice := sha256.Sum256(once[:])
	return hmac.Equal(twice[:], h.verifiers().sha2[:])
}

// verifiers gives the zero Hash digests of all zeros, for which nobody knows an input.
func (h Hash) verifiers() *verifiers {
	if h.v == nil {
		return new(verifiers)
	}
	return *h.v
}

func mac(key []byte, message string) []byte {
	m := hmac.New(sha256.New, key)
	m.Write([]byte(message))
	return m.Sum(nil)
}

func sha1Sum(data []byte) [sha1.Size]byte { return sha1.Sum(data) }

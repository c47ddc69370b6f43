package keys

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/breakwater-cache/breakwater/internal/rules"
)

// Credentials is who shares a response that was fetched with credentials.
type Credentials uint8

// The values of the option.
const (
	Private Credentials = iota // nobody
	Shared                     // all who have any
	PerUser                    // all who have the same
)

// Secret is the key of the digests that stand for credentials.
type Secret = [32]byte

// keyedDigest is half of the SHA-256 of a text and the secret, for which it may use
// the room after the text. HMAC would take two more blocks and an allocation.
func keyedDigest(secret *Secret, text []byte) (digest [16]byte) {
	sum := sha256.Sum256(append(text, secret[:]...))
	return [16]byte(sum[:])
}

// Seal builds in buffer an ID that stands for id, and gives none of its credentials away.
func Seal(buffer, id []byte, secret *Secret) []byte {
	digest := keyedDigest(secret, id)
	return append(append(append(buffer[:0], id[:scopeLength]...), sealed), digest[:]...)
}

// appendLogin adds the credentials that are not in a request's header.
func (b *Builder) appendLogin(id []byte, r *http.Request, repl *caddy.Replacer) []byte {
	id = appendPart(id, 'l', "", b.plan.Login(repl))
	if certificate := certificateOf(r); certificate != nil {
		digest := sha256.Sum256(certificate)
		id = append(append(id, 'k'), digest[:]...)
	}
	return id
}

func certificateOf(r *http.Request) []byte {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil
	}
	return r.TLS.PeerCertificates[0].Raw
}

// The kinds of credentials, in the order in which they name a user. What the client
// itself sends comes first, since a write may be seen before Caddy has checked it.
const (
	authorization = iota
	sessionCookie
	credentialField
	tokenCookie
	certificate
	login
	randomCookie
	// Many visitors may have the same as these two.
	otherField
	otherCookie
	kindCount
)

var cookieKinds = [...]int{
	rules.SessionCookie: sessionCookie, rules.TokenCookie: tokenCookie, rules.RandomCookie: randomCookie, rules.SettingCookie: otherCookie,
}

// User is the credentials by which a user is known, one of each kind. A write must
// reach the entries of the user's reads, although it often has a CSRF token or a
// cookie that they lack. So an entry goes by the first alone, and a write by each.
type User [kindCount]credential

type credential struct{ name, value string }

// UserOf finds the user of a request that Scan has read.
func (b *Builder) UserOf(r *http.Request, v *Visitor, repl *caddy.Replacer) (u User) {
	u.offer(login, "", b.plan.Login(repl))
	u.offer(certificate, "", string(certificateOf(r)))
	for _, name := range v.Keyed {
		switch value := strings.Join(r.Header[name], ","); {
		case name == "Authorization":
			u.offer(authorization, name, value)
		case rules.IsForgeryGuard(name):
		case b.IsCredential(name), b.mayNameUser(name) && rules.LooksRandom(value):
			u.offer(credentialField, name, value)
		case b.mayNameUser(name):
			u.offer(otherField, name, value)
		}
	}
	for name, value := range b.UnknownCookies(r.Header) {
		u.offer(cookieKinds[rules.KindOfCookie(name, value)], name, value)
	}
	return u
}

// offer keeps the longest credential of a kind, which is the least likely to be a setting.
func (u *User) offer(kind int, name, value string) {
	if old := &u[kind]; value != "" && cmp.Or(len(value)-len(old.value), strings.Compare(name, old.name)) > 0 {
		*old = credential{name, value}
	}
}

// Certain reports whether the credentials are surely one person's.
func (u *User) Certain() bool { return [otherField]credential(u[:]) != [otherField]credential{} }

// Digests returns the keyed digest of each credential, in order.
func (u *User) Digests(secret *Secret) (digests []string) {
	for kind, c := range u {
		if c.value != "" && (kind != otherCookie || digests == nil) {
			digest := keyedDigest(secret, appendPart(nil, byte(kind), c.name, c.value))
			digests = append(digests, hex.EncodeToString(digest[:]))
		}
	}
	return digests
}

package store

import "crypto/rand"

// NewSecret returns a random key for the digests in Key.User.
func NewSecret() *[32]byte {
	secret := new([32]byte)
	rand.Read(secret[:])
	return secret
}

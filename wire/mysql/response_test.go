package mysql

import (
	"strings"
	"testing"
)

func FuzzResponse(f *testing.F) {
	fixed := "\x08\x82\x38\x00\x00\x00\x00\x01\x2d" + strings.Repeat("\x00", 23)
	f.Add([]byte(fixed + "agent\x00\x02pw" + "shop\x00mysql_native_password\x00\x12\x0cprogram_name\x04tool"))
	f.Add([]byte(fixed + "agent\x00\xfe\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Add([]byte(fixed + "a\x00\x00\x00\x00\x03\xfc\xff\xff"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		r, err := parseResponse(packet, 0)
		if err != nil {
			if loginError(err) == nil {
				t.Errorf("the client would not be told of %v", err)
			}
			return
		}
		if len(r.user)+len(r.proof)+len(r.database)+len(r.program)+len(r.driver) > len(packet)-fixedPart || r.capabilities&^offered != 0 {
			t.Errorf("%+v has more than was sent or offered", r)
		}
	})
}

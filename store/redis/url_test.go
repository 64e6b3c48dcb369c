package redis

import (
	"fmt"
	"strings"
	"testing"
)

func TestURLs(t *testing.T) {
	for url, want := range map[string]string{
		"redis://host":                             "host:6379 db=0 : tls=false",
		"\ufeff REDIS://host:1/\r\n":               "host:1 db=0 : tls=false",
		"valkeys://a:1, b,[::1],[::2]:2":           "a:1,b:6379,[::1]:6379,[::2]:2 db=0 : tls=true",
		"redis://ann:p%40w@host/3":                 "host:6379 db=3 ann:p@w tls=false",
		"redis://:a/b?c#d@e@host?db=2":             "host:6379 db=2 :a/b?c#d@e tls=false",
		"redis://pw@host":                          "host:6379 db=0 :pw tls=false",
		"rediss+sentinel://:pw@s1,s2:1/mymaster/4": "s1:26379,s2:1/mymaster db=4 :pw tls=true",
		"unix:///run/a@b.sock?db=1":                "/run/a@b.sock db=1 : tls=false",
		"unix://:pw@/run/redis.sock":               "/run/redis.sock db=0 :pw tls=false",
	} {
		target, err := parseTarget(url, Options{})
		if err != nil {
			t.Errorf("%q: %v", url, err)
			continue
		}
		o := target.option
		if got := fmt.Sprintf("%s db=%d %s:%s tls=%t", target, o.SelectDB, o.Username, o.Password, o.TLSConfig != nil); got != want {
			t.Errorf("%q: got %s, want %s", url, got, want)
		}
	}
}

func TestBadURLsNameTheCauseAndNoPassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                "must begin with",
		"host:6379":                       "must begin with",
		"http://:hunter2@host":            "must begin with",
		"redis://":                        "host 1",
		"redis://ann:hunter2":             "host 1",
		"redis://:hunter2@a,b:70000":      "host 2",
		"redis://:hunter2%@host":          "%25",
		"redis://host/hunter2":            "database",
		"redis://host?password=hunter2":   "only parameter",
		"redis+sentinel://:hunter2@s1,s2": "name the primary",
		"unix://":                         "name the socket",
	} {
		if _, err := parseTarget(url, Options{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", url, err, want)
		}
	}
}

func TestTagsLieEvenly(t *testing.T) {
	if got := slotOf("123456789"); got != 0x31c3 { // the check value in Cluster's specification
		t.Errorf("slot %#x", got)
	}
	for shards := 1; shards <= tagCount; shards++ {
		counts := make([]int, shards)
		for _, tag := range tags() {
			counts[slotOf(strings.Trim(tag, "{}"))*shards/slots]++
		}
		for _, count := range counts {
			if count < tagCount/shards || count > (tagCount+shards-1)/shards {
				t.Errorf("%d shards get %v", shards, counts)
				break
			}
		}
	}
}

package fair

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAgentsAreServedInRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns, served := NewTurns(1), ""
		if err := turns.Take(t.Context(), "a"); err != nil {
			t.Fatal(err)
		}
		for _, waiter := range strings.Fields("a1 a2 a3 a4 b1 c1 b2") {
			go func() {
				if turns.Take(t.Context(), waiter[:1]) == nil {
					served += waiter + " "
					turns.Give()
				}
			}()
			synctest.Wait()
		}
		turns.Give()
		synctest.Wait()
		if want := "a1 b1 c1 a2 b2 a3 a4 "; served != want {
			t.Errorf("served %q, want %q", served, want)
		}
	})
}

func TestAWaiterThatGivesUpTakesNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := NewTurns(1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := turns.Take(ctx, "a"); err != nil {
			t.Fatal(err)
		}
		if err := turns.Take(ctx, "b"); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("the second got %v", err)
		}
		turns.Give()
		if err := turns.Take(t.Context(), "c"); err != nil {
			t.Fatal(err)
		}
	})
}

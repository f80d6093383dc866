package console

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/server/admin"
)

// maxRows bounds a list that is fetched again every two seconds.
const maxRows = 200

type sessionsPage struct {
	Sessions                 []gate.SessionStatus
	Unheard                  string
	Agents                   []agentRow
	Tokens                   []tokenRow
	MoreSessions, MoreTokens int64
}

type agentRow struct {
	login.Agent
	// State is empty if the gateway does not say.
	State  string
	Halted bool
}

type tokenRow struct {
	login.Token
	Agent string
}

func (c *Console) sessions(v *visit) (any, error) {
	var page sessionsPage
	if v.Silent != "" {
		return page, nil
	}
	chosen := func(agent string) bool { return !v.Form.Any("agent") || agent == v.Form.Get("agent") }
	if !v.Stopped {
		answer, err := admin.Send(v.ctx, c.StateDir, admin.Request{Action: admin.Sessions})
		if err != nil {
			return nil, err
		}
		var idle []gate.SessionStatus
		for _, session := range answer.Sessions {
			if chosen(session.Agent) && session.Running != nil {
				page.Sessions = append(page.Sessions, session)
			} else if chosen(session.Agent) {
				idle = append(idle, session)
			}
		}
		page.Sessions, page.MoreSessions = first(append(page.Sessions, idle...), maxRows)
		page.Unheard = answer.Unheard
	}
	answer, err := admin.Do(v.ctx, c.StateDir, c.Config, admin.Request{Action: admin.Agents})
	if err != nil {
		return nil, err
	}
	for _, agent := range answer.Agents {
		if !chosen(agent.Name) {
			continue
		}
		row := agentRow{Agent: agent}
		if v.Status != nil {
			row.Halted = slices.ContainsFunc(v.Status.Halts, func(h gate.Halt) bool { return h.Agent == agent.Name })
			if i := slices.IndexFunc(v.Status.Agents, func(a gate.AgentStatus) bool { return a.Name == agent.Name }); i >= 0 {
				row.State = v.Status.Agents[i].State
			}
		}
		page.Agents = append(page.Agents, row)
		for _, token := range agent.Tokens {
			page.Tokens = append(page.Tokens, tokenRow{token, agent.Name})
		}
	}
	page.Tokens, page.MoreTokens = first(page.Tokens, maxRows)
	return page, nil
}

// first cuts a list, and counts the rest.
func first[T any](list []T, n int) ([]T, int64) {
	n = min(n, len(list))
	return list[:n], int64(len(list) - n)
}

// actions are all that the console can ask of a gateway besides answers.
var actions = map[string]admin.Action{"kill": admin.Kill, "halt": admin.Halt, "resume": admin.Resume, "revoke": admin.Revoke}

func requestOf(f form) (admin.Request, error) {
	request := admin.Request{Action: actions[f.Get("do")], Name: f.Get("name"), Reason: f.Get("reason")}
	if request.Action == "" || request.Name == "" && (request.Action == admin.Kill || request.Action == admin.Revoke) {
		return request, badInput{errors.New("there is no such action")}
	}
	return request, nil
}

type confirmPage struct {
	Operator string
	// Sessions are those that the action would touch now.
	Sessions []gate.SessionStatus
	More     int64
}

// confirm asks before an action. Only its form leads to act.
func (c *Console) confirm(v *visit) (any, error) {
	request, err := requestOf(v.Form)
	page := confirmPage{Operator: admin.Operator()}
	if err != nil || v.Status == nil || request.Action == admin.Resume {
		return page, err
	}
	// The action must stay within reach even if the sessions cannot be listed.
	if answer, err := admin.Send(v.ctx, c.StateDir, admin.Request{Action: admin.Sessions}); err == nil {
		page.Sessions, page.More = first(slices.DeleteFunc(answer.Sessions, func(s gate.SessionStatus) bool {
			return request.Name != "" && !slices.Contains([]string{s.Session, s.Agent, s.User}, request.Name)
		}), 10)
	}
	return page, nil
}

func (c *Console) act(w http.ResponseWriter, r *http.Request) {
	err := r.ParseForm()
	request, badRequest := requestOf(formOf(r.PostForm))
	if err := errors.Join(err, badRequest); err != nil {
		http.Error(w, "Nothing was done: "+err.Error(), http.StatusBadRequest)
		return
	}
	defer seeOther(w, "sessions")
	// A halt goes through even if the tab is closed at once.
	answer, err := admin.Do(context.WithoutCancel(r.Context()), c.StateDir, c.Config, request)
	if err != nil {
		c.notices.post("bad", err.Error())
		return
	}
	done := admin.DescribeEffect(request, answer.Effect)
	if answer.Stopped {
		done += " This holds when the gateway starts."
	}
	c.notices.report(done, append(answer.Warnings, admin.Shortfalls(answer.Effect)...))
}

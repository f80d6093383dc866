package main

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

const (
	hiddenTitle = "Hidden columns and rows"
	hiddenRows  = 500_000
)

// hiddenAgents continues the gateway's list of agents. The filters let half of each table through.
const hiddenAgents = `  covered: {password: bench, databases: [bench], columns: {mask: {people.email: email}}, rows: {people: tenant = 0, visits: tenant = 0}}
  elsewhere: {password: bench, databases: [bench], columns: {mask: {unread.email: email}}, rows: {unread: tenant = 0}}`

// A hiddenQuery is sent by an agent, and by one with no policy. KEY stands for a visible row's id.
type hiddenQuery struct {
	name, agent, sql string
	prepared         bool
}

const (
	pointSelect = "SELECT id, email FROM people WHERE id = KEY"
	joinSelect  = "SELECT p.email, v.id FROM people p JOIN visits v ON v.person_id = p.id WHERE "
)

var hiddenQueries = []hiddenQuery{
	{"Point select, masked and filtered", "covered", pointSelect, false},
	{"The same, prepared", "covered", pointSelect, true},
	{"Join, with a constant for the key that joins", "covered", joinSelect + "p.id = KEY", false},
	{"Join, with a constant for another key", "covered", joinSelect + "v.id = KEY", false},
	{"Point select, with a policy only on other tables", "elsewhere", pointSelect, false},
	{"Point select with no policy, beside the other build", "", pointSelect, false},
}

// hidden measures what a policy on columns and rows adds to a lone call.
func (b *bench) hidden(postgres *testdb.Server) error {
	if !b.only.MatchString(hiddenTitle) {
		return nil
	}
	maria, err := b.mariaDB()
	if err != nil {
		return err
	}
	fmt.Printf("\n%s: medians of calls that take turns for %v.\n\n", hiddenTitle, b.duration*time.Duration(b.rounds))
	fmt.Println("| Server | Query | No policy | With it | Ratio |\n|---|---|---|---|---|")
	for _, d := range b.databases(postgres, maria) {
		if err := b.hiddenOn(d); err != nil {
			return fmt.Errorf("%s on %s: %w", hiddenTitle, d.Engine, err)
		}
	}
	return nil
}

func (b *bench) hiddenOn(d database) error {
	series, analyze := fmt.Sprintf("generate_series(1, %d) seq", hiddenRows), "ANALYZE"
	if d.Engine.Dialect() == classify.MySQL {
		series, analyze = fmt.Sprint("seq_1_to_", hiddenRows), "ANALYZE TABLE people, visits"
	}
	err := d.Exec(b.ctx, "bench", "CREATE TABLE unread (email text, tenant int)",
		"CREATE TABLE people (id int PRIMARY KEY, email varchar(40), tenant int)", "CREATE TABLE visits (id int PRIMARY KEY, person_id int, tenant int)",
		"INSERT INTO people SELECT seq, concat('user', seq, '@example.com'), seq % 2 FROM "+series,
		"INSERT INTO visits SELECT seq, seq, seq % 2 FROM "+series, "CREATE INDEX by_person ON visits (person_id)", analyze)
	if err != nil {
		return err
	}
	gateway, err := b.startGateway(d.Server, "4GiB", hiddenAgents)
	if err != nil {
		return err
	}
	for _, q := range hiddenQueries {
		plain, measured := gateway, gateway
		if q.agent != "" {
			measured.user = q.agent
		} else if b.against == "" {
			continue
		} else if plain, err = b.startProgram(b.against, d.Server, "4GiB", "", 0); err != nil {
			return err
		}
		times, err := b.takeTurns(d, q, plain, measured)
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %s | %.2f ms | %.2f ms | %.2f |\n", d.Engine, q.name, times[0]*1000, times[1]*1000, times[1]/times[0])
	}
	return nil
}

// takeTurns sends a query on each route in a random order, so that all meet the same noise. It returns their median seconds.
func (b *bench) takeTurns(d database, q hiddenQuery, routes ...route) (medians []float64, err error) {
	calls, times := make([]func(key int) *sql.Row, len(routes)), make([][]float64, len(routes))
	for i, r := range routes {
		client, err := d.open(r)
		text := strings.Replace(q.sql, "KEY", "?", 1)
		if q.prepared && d.Engine.Dialect() == classify.Postgres {
			client, err = sql.Open("pgx", r.url())
			text = strings.Replace(q.sql, "KEY", "$1", 1)
		}
		if err != nil {
			return nil, err
		}
		defer client.Close() //nolint:errcheck // only read from
		calls[i] = func(key int) *sql.Row {
			return client.QueryRowContext(b.ctx, strings.Replace(q.sql, "KEY", fmt.Sprint(key), 1))
		}
		if q.prepared {
			statement, err := client.PrepareContext(b.ctx, text)
			if err != nil {
				return nil, err
			}
			defer statement.Close() //nolint:errcheck // likewise
			calls[i] = func(key int) *sql.Row { return statement.QueryRowContext(b.ctx, key) }
		}
	}
	for end := time.Now().Add(b.duration * time.Duration(b.rounds)); time.Now().Before(end); {
		for _, i := range rand.Perm(len(routes)) {
			var row [2]string
			began := time.Now()
			if err := calls[i](2+2*rand.IntN(hiddenRows/2)).Scan(&row[0], &row[1]); err != nil {
				return nil, err
			}
			times[i] = append(times[i], time.Since(began).Seconds())
			if slices.Contains(row[:], "***@example.com") != (routes[i].user == "covered") {
				return nil, fmt.Errorf("agent %s got %q", routes[i].user, row)
			}
		}
	}
	for _, seconds := range times {
		medians = append(medians, median(seconds))
	}
	return medians, nil
}

package postgres

import "testing"

func TestFunctionsOfExtensions(t *testing.T) {
	const anyOther = 99999 // an extension's own type
	for want, functions := range map[bool][]Function{
		true: {
			{Extension: "postgis", Name: "st_srid", Arguments: []uint32{anyOther}},
			{Extension: "postgis", Name: "st_clusterkmeans", Volatile: true},
			{Extension: "postgis_topology", Name: "st_srid", Reaches: true},
			{Extension: "postgis_raster", Name: "st_count", Arguments: []uint32{anyOther, textType}},
			{Extension: "pg_trgm", Name: "similarity", Arguments: []uint32{textType, textType}},
			{Extension: "pgcrypto", Name: "gen_random_uuid", Volatile: true},
		},
		false: {
			{Extension: "postgis", Name: "st_estimatedextent"},
			{Extension: "postgis_topology", Name: "topologysummary"},
			{Extension: "postgis_raster", Name: "st_count", Arguments: []uint32{textType, textType}},
			{Extension: "postgis_raster", Name: "st_mapalgebrafct", Arguments: []uint32{anyOther, regprocedure}},
			{Extension: "other", Name: "apply", Arguments: []uint32{regproc}},
			{Extension: "other", Name: "st_clusterkmeans", Volatile: true},
			{Name: "st_clusterkmeans"},
		},
	} {
		for _, f := range functions {
			if why := objection(&f); (why == "") != want {
				t.Errorf("%s of %q %v: the objection is %q, want allowed = %t", f.Name, f.Extension, f.Arguments, why, want)
			}
		}
	}
}

<?xml version="1.0" encoding="utf-8"?>
<testsuites name="format-1-interrupted" tests="3" failures="1" errors="0">
  <testsuite name="format-1-interrupted" tests="3" failures="1" errors="0">
    <properties>
      <property name="run_id" value="20261231-040203-5e881d" />
      <property name="verdict" value="INVALID (the run is incomplete). Class smoke: bring-up evidence, not publishable." />
    </properties>
    <testcase classname="sim-small.direct.c1" name="point is present">
      <failure message="1 of 2 rounds finished" type="evidence" />
    </testcase>
    <testcase classname="sim-small.direct.c1" name="something completed">
      <system-out>7 of 7 requests completed with a token</system-out>
    </testcase>
    <testcase classname="sim-small.direct.c1" name="error_rate &lt;= 0.1">
      <system-out>0 of 7 requests failed</system-out>
    </testcase>
  </testsuite>
</testsuites>

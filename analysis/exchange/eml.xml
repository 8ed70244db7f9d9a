<?xml version="1.0" encoding="UTF-8"?>
<eml:eml xmlns:eml="eml://ecoinformatics.org/eml-2.1.1" packageId="{{ id }}"
    system="http://gbif.org" scope="system" xml:lang="eng">
  <dataset>
    <title>{{ title }}</title>
    <creator><organizationName>{{ creator }}</organizationName></creator>
    <metadataProvider><organizationName>{{ creator }}</organizationName></metadataProvider>
    <pubDate>{{ today }}</pubDate>
    <language>eng</language>
    <abstract>
      <para>Counts of images by sample and taxon, as classified by the model {{ run.model.name }} in codend's {{ run.mode }} mode. No person has verified the identifications.</para>
    </abstract>
    <coverage>
      <geographicCoverage>
        <geographicDescription>The instrument's position</geographicDescription>
        <boundingCoordinates>
          <westBoundingCoordinate>{{ "%.6f" % longitude }}</westBoundingCoordinate>
          <eastBoundingCoordinate>{{ "%.6f" % longitude }}</eastBoundingCoordinate>
          <northBoundingCoordinate>{{ "%.6f" % latitude }}</northBoundingCoordinate>
          <southBoundingCoordinate>{{ "%.6f" % latitude }}</southBoundingCoordinate>
        </boundingCoordinates>
      </geographicCoverage>
      <temporalCoverage>
        <rangeOfDates>
          <beginDate><calendarDate>{{ first }}</calendarDate></beginDate>
          <endDate><calendarDate>{{ last }}</calendarDate></endDate>
        </rangeOfDates>
      </temporalCoverage>
    </coverage>
    <contact><organizationName>{{ creator }}</organizationName></contact>
  </dataset>
</eml:eml>

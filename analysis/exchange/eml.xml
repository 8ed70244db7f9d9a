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
      <para>Counts of images by sample and taxon, as classified by the model {{ run.model.name }} in codend's {{ run.mode }} mode. {{ "People have checked %d of the identifications." % checked if checked else "No person has verified the identifications." }}</para>
    </abstract>
{% if licence %}
    <intellectualRights>
      <para>This work is licensed under a <ulink url="{{ licence.url }}"><citetitle>{{ licence.title }}</citetitle></ulink>.</para>
    </intellectualRights>
{% endif %}
    <coverage>
      <geographicCoverage>
        <geographicDescription>The positions of the samples</geographicDescription>
        <boundingCoordinates>
          <westBoundingCoordinate>{{ "%.6f" % west }}</westBoundingCoordinate>
          <eastBoundingCoordinate>{{ "%.6f" % east }}</eastBoundingCoordinate>
          <northBoundingCoordinate>{{ "%.6f" % north }}</northBoundingCoordinate>
          <southBoundingCoordinate>{{ "%.6f" % south }}</southBoundingCoordinate>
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
